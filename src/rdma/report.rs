//! What viplane says of an RDMA port.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counters::{self, Dialect, events};
use super::statistics::Statistics;
use super::sysfs::Net;
use super::wiring::WiredPort;
use crate::policy::Direction::{Egress, Ingress};
use crate::report::plain;

/// The counters are the driver's totals, and absent where it has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortReport {
    /// Such as `mlx5_0/1`.
    pub name: String,
    pub active: bool,
    /// The network device that shares the port.
    pub iface: Option<String>,
    /// The lowest devices beneath `iface`, such as a bond's members, or else `iface` itself.
    pub carriers: Vec<String>,
    /// Whether its packets pass through the kernel, and so are in the lanes' counts already.
    pub is_software: bool,
    /// On InfiniBand, the bytes include IPoIB's.
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    pub sent_packets: Option<u64>,
    pub received_packets: Option<u64>,
    /// Congestion notifications, which a receiver sends when packets arrive marked.
    pub cnps_sent: Option<u64>,
    pub cnps_received: Option<u64>,
    /// Packets that arrived marked with ECN.
    pub ecn_marked: Option<u64>,
    /// For the whole link and for single priorities, whichever traffic caused them.
    pub pause_frames_sent: Option<u64>,
    pub pause_frames_received: Option<u64>,
}

impl PortReport {
    pub(super) fn read(wired: &WiredPort, net: &Net, statistics: &mut Statistics) -> Self {
        let WiredPort { port, carriers, counting_members } = wired;
        let dialect = Dialect::of(port);
        let [sent_bytes, received_bytes] = [Egress, Ingress].map(|direction| {
            if counting_members.is_empty() {
                return dialect?.bytes(port, direction);
            }
            // The port's own files ask only the function that holds the bonded device.
            let own = |member: &String| counters::rdma_bytes(statistics, member, direction);
            counting_members.iter().map(own).try_fold(0, |sum: u64, bytes| sum.checked_add(bytes?))
        });
        let [sent_packets, received_packets] = [Egress, Ingress].map(|direction| {
            dialect.filter(|_| counting_members.is_empty())?.packets(port, direction)
        });
        let [pause_frames_sent, pause_frames_received] = [Egress, Ingress].map(|direction| {
            let has_pauses = |one: &&String| !port.is_infiniband && !net.is_virtual_function(one);
            let pauses = |one: &String| counters::pause_frames(statistics, one, direction);
            carriers.iter().filter(has_pauses).filter_map(pauses).reduce(u64::saturating_add)
        });
        let ignored = events(port, counters::CNPS_IGNORED).unwrap_or(0);
        Self {
            name: port.name.clone(),
            active: port.is_active,
            iface: port.iface.clone(),
            carriers: carriers.clone(),
            is_software: port.is_software,
            sent_bytes,
            received_bytes,
            sent_packets,
            received_packets,
            cnps_sent: events(port, counters::CNPS_SENT),
            cnps_received: events(port, counters::CNPS_HANDLED)
                .map(|handled| handled.saturating_add(ignored)),
            ecn_marked: events(port, counters::ECN_MARKED),
            pause_frames_sent,
            pause_frames_received,
        }
    }
}

impl fmt::Display for PortReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", plain(&self.name))?;
        self.iface.iter().try_for_each(|iface| write!(f, " (on {})", plain(iface)))?;
        write!(f, ": {}", if self.active { "active" } else { "down" })?;
        if self.is_software {
            write!(f, ", in software")?;
        }
        let size = |bytes: u64| bytesize::ByteSize(bytes).display().si().to_string();
        if let Some((out, into)) = self.sent_bytes.zip(self.received_bytes) {
            write!(f, "; {} out, {} in", size(out), size(into))?;
        } else if let Some((out, into)) = self.sent_packets.zip(self.received_packets) {
            write!(f, "; packets {out} out, {into} in")?;
        }
        if let Some((out, into)) = self.cnps_sent.zip(self.cnps_received) {
            write!(f, "; CNPs {out} out, {into} in")?;
        }
        if let Some(marked) = self.ecn_marked {
            write!(f, "; {marked} marked")?;
        }
        if let Some((out, into)) = self.pause_frames_sent.zip(self.pause_frames_received) {
            write!(f, "; pauses {out} out, {into} in")?;
        }
        Ok(())
    }
}
