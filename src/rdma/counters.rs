//! What each driver calls its counters.

use std::path::PathBuf;
use std::time::Duration;

use super::statistics::Statistics;
use super::sysfs::number;
use crate::host::RdmaPort;
use crate::policy::{Direction, PerDirection};

/// bnxt_re asks its firmware to write the counters this often.
const BNXT_REFRESH: Duration = Duration::from_secs(1);
/// The most that the kernel accepts.
const MAX_LIFESPAN_MS: u64 = 10_000;

pub const CNPS_SENT: &[&str] = &["np_cnp_sent", "np_cnp_pkts", "tx_cnp_pkts", "cnpSent"];
pub const CNPS_HANDLED: &[&str] = &["rp_cnp_handled", "rx_cnp_pkts", "cnpHandled"];
pub const CNPS_IGNORED: &[&str] = &["rp_cnp_ignored", "cnpIgnored"];
pub const ECN_MARKED: &[&str] = &["np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd"];

/// Files that add up to a port's traffic, for each direction.
type Names = PerDirection<&'static [&'static str]>;

pub struct Dialect {
    folder: &'static str,
    bytes: Names,
    packets: Names,
    /// The bytes in one count.
    pub unit: u64,
}

const fn names(egress: &'static [&'static str], ingress: &'static [&'static str]) -> Names {
    PerDirection { egress, ingress }
}

static DIALECTS: [Dialect; 4] = [
    // bnxt_re and EFA.
    Dialect {
        folder: "hw_counters",
        bytes: names(&["tx_bytes"], &["rx_bytes"]),
        packets: names(&["tx_pkts"], &["rx_pkts"]),
        unit: 1,
    },
    // irdma.
    Dialect {
        folder: "hw_counters",
        bytes: names(&["ip4OutOctets", "ip6OutOctets"], &["ip4InOctets", "ip6InOctets"]),
        packets: names(&["ip4OutPkts", "ip6OutPkts"], &["ip4InPkts", "ip6InPkts"]),
        unit: 1,
    },
    // Soft-RoCE, which on most kernels counts only packets.
    Dialect {
        folder: "hw_counters",
        bytes: names(&["sent_bytes"], &["rcvd_bytes"]),
        packets: names(&["sent_pkts"], &["rcvd_pkts"]),
        unit: 1,
    },
    // InfiniBand's own, which mlx5 keeps for RoCE too.
    Dialect {
        folder: "counters",
        bytes: names(&["port_xmit_data"], &["port_rcv_data"]),
        packets: names(&["port_xmit_packets"], &["port_rcv_packets"]),
        unit: 4,
    },
];

impl Dialect {
    /// By the files that exist, so that a failed read cannot change it.
    pub fn of(port: &RdmaPort) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| {
            let mut names = dialect.bytes.egress.iter().chain(dialect.packets.egress);
            names.any(|name| port.folder.join(dialect.folder).join(name).exists())
        })
    }

    pub fn is_standard(&self) -> bool {
        self.folder == "counters"
    }

    pub fn byte_files(&self, port: &RdmaPort, direction: Direction) -> Vec<PathBuf> {
        self.files(port, self.bytes[direction])
    }

    pub fn bytes(&self, port: &RdmaPort, direction: Direction) -> Option<u64> {
        total(&self.byte_files(port, direction))?.checked_mul(self.unit)
    }

    pub fn packets(&self, port: &RdmaPort, direction: Direction) -> Option<u64> {
        total(&self.files(port, self.packets[direction]))
    }

    /// How long its counters may stand still while traffic flows.
    pub fn refresh(&self, port: &RdmaPort) -> Duration {
        if self.is_standard() {
            return Duration::ZERO;
        }
        let lifespan = number(&port.folder.join("hw_counters/lifespan")).unwrap_or(0);
        let firmware = if port.is_of_family("bnxt") { BNXT_REFRESH } else { Duration::ZERO };
        Duration::from_millis(lifespan.min(MAX_LIFESPAN_MS)).max(firmware)
    }

    fn files(&self, port: &RdmaPort, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| port.folder.join(self.folder).join(name)).collect()
    }
}

fn total(files: &[PathBuf]) -> Option<u64> {
    files.iter().try_fold(0, |sum: u64, file| sum.checked_add(number(file)?))
}

/// By the first of its names that the driver has.
pub fn events(port: &RdmaPort, names: &[&str]) -> Option<u64> {
    names.iter().find_map(|name| number(&port.folder.join("hw_counters").join(name)))
}

pub fn prefix(direction: Direction) -> &'static str {
    PerDirection { egress: "tx", ingress: "rx" }[direction]
}

/// What mlx5 counts as RDMA for one function. The port's `counters` are made from the same.
pub fn rdma_bytes(statistics: &mut Statistics, device: &str, direction: Direction) -> Option<u64> {
    let name = |cast| format!("{}_vport_rdma_{cast}_bytes", prefix(direction));
    statistics.sum(device, ["unicast", "multicast"].map(name))
}

/// For the whole link and for each priority, together.
pub fn pause_frames(
    statistics: &mut Statistics,
    device: &str,
    direction: Direction,
) -> Option<u64> {
    let way = prefix(direction);
    let mlx5 =
        (0..8).map(|n| format!("{way}_prio{n}_pause")).chain([format!("{way}_global_pause")]);
    let bnxt = [format!("{way}_pause_frames"), format!("{way}_pfc_frames")];
    let ice = (0..8).map(|n| format!("{way}_priority_{n}_xoff.nic"));
    let ice = ice.chain([format!("link_xoff_{way}.nic")]);
    // mlx5 lists the others only while pausing is on.
    let otherwise = format!("{way}_pause_ctrl_phy");
    let listed = statistics.sum(device, mlx5.chain(bnxt).chain(ice));
    listed.or_else(|| statistics.get(device, &otherwise))
}
