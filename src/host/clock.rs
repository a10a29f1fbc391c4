use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The clock of `bpf_ktime_get_ns` and of fq.
pub fn monotonic_nanos() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}

/// Added to the monotonic clock, with wrapping, it gives the wall clock.
pub fn wall_offset_nanos() -> u64 {
    let wall = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (wall.as_nanos() as u64).wrapping_sub(monotonic_nanos())
}
