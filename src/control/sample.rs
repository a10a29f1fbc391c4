//! What the controller is told at each tick.

use std::time::Duration;

use super::{Burst, Time};
use crate::policy::PerLane;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub now: Time,
    /// The latest vip burst, which may still be growing.
    pub burst: Option<Burst>,
    pub lanes: PerLane<LaneSample>,
}

/// One lane, since the last sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaneSample {
    pub sent_bytes: u64,
    pub acked_bytes: u64,
    /// How long packets wait behind other packets. Time spent behind a burst is left out.
    pub queue: Duration,
    /// Whether packets are waiting now, for any reason.
    pub waiting: bool,
}
