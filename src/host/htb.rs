//! HTB's options and classes over netlink.

use std::time::Duration;

use anyhow::{Context, Result};
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::RouteNetlinkMessage::{GetTrafficClass, NewTrafficClass};

use super::Netlink;
use super::netlink::nested;
use super::qdisc::{Handle, Node, Qdisc, addressed, nodes};

const TCA_HTB_PARMS: u16 = 1;
const TCA_HTB_INIT: u16 = 2;
const TCA_HTB_DIRECT_QLEN: u16 = 5;
const TCA_HTB_RATE64: u16 = 6;
const TCA_HTB_CEIL64: u16 = 7;
const HTB_VERSION: u32 = 3;
const LINKLAYER_ETHERNET: u8 = 1;
/// One GSO packet. A turn that is shorter than a class's packets does not count as such.
pub const USUAL_QUANTUM: u32 = 65_536;

/// A packet that names no class is not shaped, so traffic flows if our programs are gone.
pub fn qdisc() -> Qdisc {
    let (rate_to_quantum, no_default_class) = (10, 0);
    let init =
        [HTB_VERSION, rate_to_quantum, no_default_class, 0, 0].map(u32::to_ne_bytes).concat();
    let options = nested([(TCA_HTB_INIT, &init), (TCA_HTB_DIRECT_QLEN, &10_000_u32.to_ne_bytes())]);
    Qdisc { kind: "htb", options: Some(options) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub bytes_per_s: u64,
    /// How much unused time it saves up.
    pub credit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class {
    pub id: Handle,
    pub parent: Handle,
    pub rate: Bucket,
    pub ceil: Bucket,
    /// Lower numbers borrow first.
    pub priority: u32,
    /// The bytes in its turn, among classes of one priority.
    pub quantum: u32,
}

impl Class {
    /// Creates the class, or changes it without disturbing its queue.
    pub fn put(&self, netlink: &mut Netlink, device: u32) -> Result<()> {
        let tail =
            [ticks(self.rate.credit), ticks(self.ceil.credit), self.quantum, 0, self.priority];
        let parameters = [
            rate_spec(self.rate.bytes_per_s),
            rate_spec(self.ceil.bytes_per_s),
            tail.map(u32::to_ne_bytes).concat(),
        ];
        let options = nested([
            (TCA_HTB_PARMS, &parameters.concat()),
            (TCA_HTB_RATE64, &self.rate.bytes_per_s.to_ne_bytes()),
            (TCA_HTB_CEIL64, &self.ceil.bytes_per_s.to_ne_bytes()),
        ]);
        let message =
            Qdisc { kind: "htb", options: Some(options) }.message(device, self.parent, self.id);
        netlink.change(NewTrafficClass(message), NLM_F_CREATE).context("cannot set an HTB class")
    }
}

pub fn classes(netlink: &mut Netlink, device: u32) -> Result<Vec<Node>> {
    let request = GetTrafficClass(addressed(device, Handle::UNSPEC, Handle::UNSPEC));
    Ok(nodes(&netlink.dump(request).context("cannot list classes")?, device))
}

/// A `struct tc_ratespec`. The kernel takes the larger of this and the 64-bit attribute.
pub fn rate_spec(bytes_per_s: u64) -> Vec<u8> {
    let rate = u32::try_from(bytes_per_s).unwrap_or(u32::MAX);
    [&[0, LINKLAYER_ETHERNET, 0, 0, 0, 0, 0, 0][..], &rate.to_ne_bytes()].concat()
}

/// The packet scheduler counts time in steps of 64 ns.
pub fn ticks(span: Duration) -> u32 {
    (span.as_nanos() / 64).try_into().unwrap_or(u32::MAX)
}
