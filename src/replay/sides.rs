//! Which way a captured packet went. Rules name the peer, so it matters which end is this node.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Packet;
use super::capture::ETHERNET_BYTES;
use crate::policy::Direction;

pub struct Sides {
    local: Vec<IpNet>,
    /// Whether each address is this node's. A choice stands, so that a flow has one entry.
    is_local: HashMap<IpAddr, bool>,
    first_guess: Option<IpAddr>,
}

impl Sides {
    pub fn new(local: Vec<IpNet>) -> Self {
        Self { local, is_local: HashMap::new(), first_guess: None }
    }

    /// The address that was taken for this node's, where nothing said which is.
    pub fn guess(&self) -> Option<IpAddr> {
        self.first_guess
    }

    pub fn direction(&mut self, packet: &Packet) -> Direction {
        let Some([from, to]) = addresses(&packet.frame) else { return Direction::Ingress };
        let stated = |address| self.local.iter().any(|net| net.contains(&address));
        let leaves = match (stated(from), stated(to), packet.direction) {
            (true, false, _) => true,
            (false, true, _) => false,
            (.., Some(direction)) if from != to => direction == Direction::Egress,
            _ => self.guess_leaves(from, to),
        };
        if leaves { Direction::Egress } else { Direction::Ingress }
    }

    /// Of two new addresses, the one that speaks first is taken for this node.
    fn guess_leaves(&mut self, from: IpAddr, to: IpAddr) -> bool {
        let known = |address| self.is_local.get(&address).copied();
        let leaves = known(from).or(known(to).map(|local| !local)).unwrap_or(true);
        let from_is_local = *self.is_local.entry(from).or_insert(leaves);
        let to_is_local = *self.is_local.entry(to).or_insert(!leaves);
        self.first_guess.get_or_insert(from);
        if from_is_local == to_is_local { from < to } else { from_is_local }
    }
}

/// The source and the destination.
fn addresses(frame: &[u8]) -> Option<[IpAddr; 2]> {
    let mut rest = frame.get(ETHERNET_BYTES - 2..)?;
    while let [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] = rest {
        rest = inner;
    }
    fn pair<const N: usize>(bytes: &[u8]) -> Option<[IpAddr; 2]>
    where
        IpAddr: From<[u8; N]>,
    {
        bytes.as_chunks().0.first_chunk().map(|pair: &[[u8; N]; 2]| pair.map(IpAddr::from))
    }
    match rest {
        [0x08, 0x00, header @ ..] => pair::<4>(header.get(12..)?),
        [0x86, 0xdd, header @ ..] => pair::<16>(header.get(8..)?),
        _ => None,
    }
}
