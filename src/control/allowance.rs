//! How much each TCP flow may keep queued.
//!
//! The number of flows and their appetite are unknown, so the allowance follows the lane's queue.
//! It rises fast when the queue runs dry, because then a window may be what holds the lane back,
//! and falls gently when the queue is long. A lane without a queue ends up with no limit at all.

use std::time::Duration;

use crate::policy::Rate;

/// At the lane's rate. An allowance this large no longer restrains anyone.
const OPEN: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Allowance {
    bytes: Option<u64>,
}

impl Allowance {
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }

    /// `least` keeps two segments in flight: with one, the receiver would delay each ACK.
    pub fn follow(&mut self, queue: Duration, target: Duration, rate: Rate, least: u64) {
        let load = queue.as_secs_f64() / target.as_secs_f64();
        let factor = match load {
            ..0.25 => 1.25,
            ..1.0 => 1.05,
            ..1.5 => 1.0,
            ..4.0 => 0.95,
            _ => 0.7,
        };
        self.bytes = match self.bytes {
            None if factor >= 1.0 => None,
            None => Some(rate.bytes_in(target).max(least)),
            Some(bytes) => Some(((bytes as f64 * factor) as u64).max(least))
                .filter(|&bytes| bytes < rate.bytes_in(OPEN).max(64 * least)),
        };
    }
}
