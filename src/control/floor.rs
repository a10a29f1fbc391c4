//! A floor is an average. Served during a burst, it costs the collective exactly that share, so a
//! lane that got more than its floor in the gap goes without, until that credit is spent.

use std::time::Duration;

use super::LaneSample;
use crate::policy::Rate;

/// How long a lane may go without, and how much of a shortfall is made up.
const MAX_CREDIT_SECS: f64 = 0.3;

#[derive(Debug)]
pub struct FloorAccount {
    /// In seconds at the floor's rate.
    credit: f64,
    serving: bool,
}

impl Default for FloorAccount {
    fn default() -> Self {
        Self { credit: MAX_CREDIT_SECS, serving: false }
    }
}

impl FloorAccount {
    /// Returns the rate to guarantee: nothing, or the floor plus enough to make up a shortfall.
    pub fn settle(&mut self, floor: Rate, lane: &LaneSample, elapsed: Duration) -> Rate {
        let earned = floor.time_for(lane.sent_bytes).as_secs_f64();
        // A lane that asks for nothing is owed nothing.
        let owed = if lane.waiting { elapsed.as_secs_f64() } else { -elapsed.as_secs_f64() };
        self.credit = (self.credit + earned - owed).clamp(-MAX_CREDIT_SECS, MAX_CREDIT_SECS);

        self.serving = self.credit < if self.serving { MAX_CREDIT_SECS / 2.0 } else { 0.0 };
        if !self.serving {
            return Rate::ZERO;
        }
        // In steps, because under HTB each new rate is a netlink request.
        let shortfall = ((-self.credit).max(0.0) / MAX_CREDIT_SECS * 8.0).round() / 8.0;
        floor.scaled(1.0 + shortfall)
    }
}
