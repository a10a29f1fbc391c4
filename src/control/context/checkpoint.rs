//! A checkpoint that a job has announced, and the rate that it needs.
//!
//! The link is full either way, so what a checkpoint costs the job is the bytes that it sends
//! during bursts. They are fewest if it has every gap and ends no sooner than it must. So it is
//! promised only what is left over the time that is left, as a floor, which gaps pay first.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::Time;
use crate::policy::Rate;

/// What full TCP segments take on the wire, for each byte of payload.
const WIRE_OVERHEAD: f64 = 1514.0 / 1448.0;
/// It aims this much short of the deadline, since the last bytes may meet a burst.
const SPARE_SHARE: f64 = 0.02;
const LEAST_TIME_LEFT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub began: Time,
    pub bytes: Option<u64>,
    pub deadline: Option<Time>,
    pub is_urgent: bool,
    pub expires: Time,
    /// What the peers have acknowledged since it began, outside the vip lane.
    pub written: u64,
    pub is_at_risk: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointState {
    Accepted,
    /// It needs more than the link has, and was refused.
    Infeasible,
    /// It now needs more than its path gives.
    AtRisk,
    /// In time, or with no deadline.
    Finished,
    /// Finished after its deadline.
    Late,
    /// Its lifetime or its job ended first, or another took its place.
    Abandoned,
}

impl Checkpoint {
    /// To end at the deadline.
    pub fn needed_rate(&self, now: Time) -> Option<Rate> {
        Some(self.rate_to_end_in(self.deadline? - now))
    }

    pub(super) fn wanted_rate(&self, now: Time) -> Option<Rate> {
        if self.is_urgent {
            return Some(Rate::MAX);
        }
        let spare = (self.deadline? - self.began).mul_f64(SPARE_SHARE);
        Some(self.rate_to_end_in(self.deadline? - (now + spare)))
    }

    fn rate_to_end_in(&self, time: Duration) -> Rate {
        let left = self.bytes.unwrap_or(0).saturating_sub(self.written);
        Rate::of(left, time.max(LEAST_TIME_LEFT)).min(Rate::MAX).scaled(WIRE_OVERHEAD)
    }

    pub(super) fn least_time(&self, rate: Rate) -> Duration {
        rate.scaled(1.0 / WIRE_OVERHEAD).time_for(self.bytes.unwrap_or(0))
    }

    pub(super) fn is_written(&self) -> bool {
        self.bytes.is_some_and(|bytes| self.written >= bytes)
    }

    pub(super) fn ending_at(&self, now: Time) -> CheckpointState {
        match self.deadline {
            Some(deadline) if now > deadline => CheckpointState::Late,
            _ => CheckpointState::Finished,
        }
    }
}
