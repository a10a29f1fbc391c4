//! Turns the kernel's view of its latest burst into a series of finished ones.

use std::time::Duration;

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub start: Time,
    /// When its last byte will have crossed the link.
    pub end: Time,
    pub bytes: u64,
}

impl Burst {
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }
}

#[derive(Debug, Default)]
pub struct BurstTracker {
    live: Option<Burst>,
    last_finished: Option<Time>,
}

impl BurstTracker {
    pub fn live(&self) -> Option<Burst> {
        self.live
    }

    /// Returns the burst that has just finished, if one has.
    pub fn observe(&mut self, now: Time, seen: Option<Burst>, quiet: Duration) -> Option<Burst> {
        let seen = seen.filter(|burst| Some(burst.start) != self.last_finished)?;
        // The kernel writes a new burst's start first, so the end may be the previous one's.
        let seen = Burst { end: seen.end.max(seen.start), ..seen };

        let finished = match self.live.replace(seen) {
            Some(earlier) if earlier.start != seen.start => earlier,
            _ if now > seen.end + quiet => self.live.take()?,
            _ => return None,
        };
        self.last_finished = Some(finished.start);
        Some(finished)
    }
}
