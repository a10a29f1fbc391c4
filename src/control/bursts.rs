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

const DUTY_MEMORY: Duration = Duration::from_millis(500);
const HIGH_DUTY: f64 = 0.75;
const SHORT: Duration = Duration::from_millis(200);
const RECENTLY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct BurstTracker {
    last_observed: Time,
    last_short_end: Time,
    /// The share of the time that bursts have lately taken.
    duty: f64,
    live: Option<Burst>,
    last_finished: Option<Time>,
}

impl BurstTracker {
    pub fn live(&self) -> Option<Burst> {
        self.live
    }

    /// Whether bursts are short, and yet take nearly all of the time.
    pub fn barely_pause(&self) -> bool {
        self.duty > HIGH_DUTY && self.last_observed - self.last_short_end < RECENTLY
    }

    /// Returns the burst that has just finished, if one has.
    pub fn observe(&mut self, now: Time, seen: Option<Burst>, quiet: Duration) -> Option<Burst> {
        let elapsed = now - std::mem::replace(&mut self.last_observed, now);
        let weight = elapsed.div_duration_f64(DUTY_MEMORY).min(1.0);
        self.duty += weight * (f64::from(self.live.is_some()) - self.duty);

        let seen = seen.filter(|burst| Some(burst.start) != self.last_finished)?;
        // The kernel writes a new burst's start first, so the end may be the previous one's.
        let seen = Burst { end: seen.end.max(seen.start), ..seen };

        let finished = match self.live.replace(seen) {
            Some(earlier) if earlier.start != seen.start => earlier,
            _ if now > seen.end + quiet => self.live.take()?,
            _ => return None,
        };
        self.last_finished = Some(finished.start);
        if finished.duration() < SHORT {
            self.last_short_end = now;
        }
        Some(finished)
    }
}
