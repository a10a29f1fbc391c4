//! Estimates the rate of a link that does not state one, as the most that it has delivered.

use std::time::Duration;

use super::Time;
use crate::policy::Rate;

/// Long enough that ACKs which arrive in a clump do not pass for speed.
const SPAN: Duration = Duration::from_millis(20);
/// Less than this in a span is chatter, and says nothing about the link.
const LEAST_BYTES: u64 = 64 * 1024;

#[derive(Debug, Default)]
pub struct Capacity {
    since: Time,
    bytes: u64,
    peak: Option<Rate>,
}

impl Capacity {
    pub fn estimate(&self) -> Option<Rate> {
        self.peak
    }

    pub fn observe(&mut self, now: Time, delivered_bytes: u64) {
        self.bytes = self.bytes.saturating_add(delivered_bytes);
        if now - self.since < SPAN {
            return;
        }
        if self.bytes >= LEAST_BYTES {
            let rate = Rate::of(self.bytes, now - self.since).clamp(Rate::MIN, Rate::MAX);
            self.peak = self.peak.max(Some(rate));
        }
        (self.since, self.bytes) = (now, 0);
    }
}
