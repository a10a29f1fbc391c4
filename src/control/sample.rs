//! What the controller is told at each tick, of one direction of one link.

use std::time::Duration;

use super::{Burst, Time};
use crate::policy::PerLane;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub now: Time,
    /// The latest vip burst, which may still be growing.
    pub burst: Option<Burst>,
    pub lanes: PerLane<LaneSample>,
    pub fabric: FabricSample,
}

/// One lane, since the last sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaneSample {
    pub sent_bytes: u64,
    /// How long packets wait here behind other packets. Time spent behind a burst is left out.
    pub queue: Duration,
    /// Whether packets are waiting here now, for any reason.
    pub waiting: bool,
    /// Whether a flow was held back by its window.
    pub yielded: bool,
}

/// What TCP's round trips have shown since the last sample, without our own delay and marks.
#[derive(Clone, Copy, Debug, Default)]
pub struct FabricSample {
    pub delivered_bytes: u64,
    pub round_trips: u64,
    /// Summed over the round trips.
    pub queue: Duration,
    pub marks: u64,
    pub losses: u64,
}

impl FabricSample {
    pub fn add(&mut self, more: &Self) {
        self.delivered_bytes = self.delivered_bytes.saturating_add(more.delivered_bytes);
        self.round_trips = self.round_trips.saturating_add(more.round_trips);
        self.queue = self.queue.saturating_add(more.queue);
        self.marks = self.marks.saturating_add(more.marks);
        self.losses = self.losses.saturating_add(more.losses);
    }

    pub fn mean_queue(&self) -> Duration {
        self.queue / self.round_trips.clamp(1, u32::MAX.into()) as u32
    }
}
