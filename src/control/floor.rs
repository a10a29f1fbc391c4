//! A floor is an average. Served during a burst, it costs the collective exactly that share, so a
//! lane that got more than its floor in the gap goes without, until that credit is spent.
//!
//! A rate cannot serve a floor where the queue is in the fabric, because there the flows' windows
//! decide their share. So while the floor is due and not met, their least window grows.

use std::time::Duration;

use crate::policy::Rate;

/// How long a lane may go without, and how much of a shortfall is made up.
const MAX_CREDIT_SECS: f64 = 0.3;
/// Enough for one flow to have the floor behind a queue of this length.
const MAX_QUEUE: Duration = Duration::from_millis(100);
/// The credit swings by a tenth of a second or more, which must not take a second's average below.
pub(super) const MARGIN: f64 = 1.15;
const WINDOW_DOUBLING_SECS: f64 = 0.03;
const RATE_MEMORY_SECS: f64 = 0.02;

#[derive(Debug)]
pub struct FloorAccount {
    /// In seconds at the floor's rate.
    credit: f64,
    serving: bool,
    /// What the lane has lately had, as a multiple of its floor.
    pace: f64,
    least_window: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Due {
    /// Nothing, or the floor plus enough to make up a shortfall.
    pub rate: Rate,
    pub least_window: u64,
}

impl Default for FloorAccount {
    fn default() -> Self {
        Self { credit: MAX_CREDIT_SECS, serving: false, pace: 1.0, least_window: 0.0 }
    }
}

impl FloorAccount {
    /// For a floor that has just been promised, and has had no gap yet.
    pub fn empty() -> Self {
        Self { credit: 0.0, ..Self::default() }
    }

    /// Returns what is due beyond the `usual` least window.
    pub fn settle(
        &mut self,
        floor: Rate,
        sent_bytes: u64,
        restrained: bool,
        elapsed: Duration,
        usual: u64,
    ) -> Due {
        let floor = floor.scaled(MARGIN);
        let (earned, elapsed) = (floor.time_for(sent_bytes).as_secs_f64(), elapsed.as_secs_f64());
        // A lane that asks for nothing is owed nothing.
        let owed = if restrained { elapsed } else { -elapsed };
        self.credit = (self.credit + earned - owed).clamp(-MAX_CREDIT_SECS, MAX_CREDIT_SECS);
        self.pace = (self.pace * RATE_MEMORY_SECS + earned.min(1.0)) / (RATE_MEMORY_SECS + elapsed);

        self.serving = self.credit < if self.serving { MAX_CREDIT_SECS / 2.0 } else { 0.0 };
        if !self.serving || floor == Rate::ZERO {
            self.least_window = usual as f64;
            return Due { rate: Rate::ZERO, least_window: usual };
        }

        // In steps, because under HTB each new rate is a netlink request.
        let wanted = 1.0 + ((-self.credit).max(0.0) / MAX_CREDIT_SECS * 8.0).round() / 8.0;
        let doublings = (elapsed / WINDOW_DOUBLING_SECS).min(1.0);
        let behind = restrained && self.pace < 0.9 * wanted;
        let window = self.least_window * (if behind { doublings } else { -doublings }).exp2();
        self.least_window = window.min(floor.bytes_in(MAX_QUEUE) as f64).max(usual as f64);
        Due { rate: floor.scaled(wanted), least_window: self.least_window as u64 }
    }
}
