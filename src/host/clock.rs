use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The clock of `bpf_ktime_get_ns` and of fq.
pub fn monotonic_nanos() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}
