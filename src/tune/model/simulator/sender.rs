//! What TCP itself allows a sender: it adds a little in each round trip, and backs off at a loss.

use std::time::Duration;

use crate::control::Time;

/// Cubic's, on a short path.
const BACK_OFF: f64 = 0.7;
const SEGMENTS_PER_TRIP: f64 = 0.53;

#[derive(Clone, Default)]
pub struct Sender {
    pub window: f64,
    pub sent: u64,
    /// Acknowledged, or known to be lost.
    pub answered: u64,
    /// Losses up to here belong to one event.
    recovering_until: u64,
    pub timed: Option<Timed>,
}

/// A round trip in progress.
#[derive(Clone, Copy)]
pub struct Timed {
    pub since: Time,
    /// The part that is our own queue.
    pub held: Duration,
    pub until_byte: u64,
    pub from_byte: u64,
}

impl Sender {
    pub fn with_window(bytes: u64) -> Self {
        Self { window: bytes as f64, ..Self::default() }
    }

    pub fn in_flight(&self) -> u64 {
        self.sent - self.answered
    }

    pub fn send(&mut self, bytes: u32, since: Time, held: Duration) {
        self.sent += u64::from(bytes);
        let (until_byte, from_byte) = (self.sent, self.answered);
        self.timed.get_or_insert(Timed { since, held, until_byte, from_byte });
    }

    /// Returns the round trip that this answer ends.
    pub fn hear(&mut self, bytes: u32, is_lost: bool, segment: u32) -> Option<Timed> {
        let is_limited = 2.0 * self.in_flight() as f64 >= self.window;
        let segment = f64::from(segment);
        self.answered += u64::from(bytes);
        if is_lost && self.answered > self.recovering_until {
            self.window = (self.window * BACK_OFF).max(2.0 * segment);
            self.recovering_until = self.sent;
        } else if is_limited && !is_lost {
            self.window += SEGMENTS_PER_TRIP * segment * f64::from(bytes) / self.window;
        }
        self.timed
            .take_if(|timed| is_lost || timed.until_byte <= self.answered)
            .filter(|_| !is_lost)
    }
}
