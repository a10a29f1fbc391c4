//! How far each peer is from this node: the number of uplinks that the way to it climbs.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Addresses, Identity, Topology};

pub const MAX_TIERS: usize = 8;
pub const MAX_TIER_PEERS: usize = 65_536;

/// By default, everyone is in tier 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tiers {
    /// The longest prefix wins. Of more than `MAX_TIER_PEERS`, the nearest are kept.
    pub peers: BTreeMap<IpNet, u8>,
    /// The tier of every other address.
    pub beyond: u8,
}

impl Tiers {
    pub fn of(&self, peer: IpAddr) -> u8 {
        let host = IpNet::from(peer.to_canonical());
        let mut ever_wider = std::iter::successors(Some(host), IpNet::supernet);
        ever_wider.find_map(|net| self.peers.get(&net).copied()).unwrap_or(self.beyond)
    }
}

impl Topology {
    /// The error says that this node is not in the topology, and what to set.
    pub fn tiers(&self, me: &Identity, addresses: &Addresses) -> Result<Tiers, String> {
        let routes = self.routes_from(self.find_me(me, addresses)?.switch);
        let mut seen = HashSet::new();
        let members = self.members(addresses).filter(|&(net, _)| seen.insert(net));
        let mut peers: Vec<_> =
            members.map(|(net, spot)| (net, routes.tier(spot.switch))).collect();
        peers.sort_by_key(|&(_, tier)| tier);
        peers.truncate(MAX_TIER_PEERS);
        Ok(Tiers { peers: peers.into_iter().collect(), beyond: routes.beyond() })
    }
}
