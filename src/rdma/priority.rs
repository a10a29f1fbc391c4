//! How much of a device's RDMA load can have been on the chosen priorities.
//!
//! No driver counts RDMA by priority. mlx5 counts each priority's bytes on the wire, the kernel's
//! among them, so these only ever lower the count of RDMA bytes and never stand in for it. The
//! kernel sends on priority 0 unless told otherwise, so from that one its bytes are subtracted.
//! bnxt_en's counters are of no use: priorities that share a queue all show that queue's bytes.

use super::counters::prefix;
use super::statistics::Statistics;
use super::tap::Reading;
use crate::policy::Direction;

pub fn is_counted(statistics: &mut Statistics, device: &str) -> bool {
    statistics.get(device, "tx_prio0_bytes").is_some()
}

pub fn most_bytes(device: &str, chosen: &[u8], direction: Direction, reading: &mut Reading) -> u64 {
    let Reading { odometer, statistics, .. } = reading;
    let way = prefix(direction);
    let mut step =
        |name: String| odometer.step(&format!("{device} {name}"), statistics.get(device, &name));
    let priorities = (0..8).filter(|priority| chosen.contains(priority));
    let on_wire = priorities.filter_map(|n| step(format!("{way}_prio{n}_bytes"))).sum();
    if !chosen.contains(&0) {
        return on_wire;
    }
    let casts = ["unicast", "multicast", "broadcast"];
    let ethernet = casts.map(|cast| step(format!("{way}_vport_{cast}_bytes")));
    let ethernet: Option<u64> = ethernet.into_iter().sum();
    ethernet.map_or(0, |part| odometer.subtract(&format!("{device} {way} kernel"), on_wire, part))
}
