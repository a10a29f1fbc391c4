//! A slice is one job's traffic to one tier: the least that the kernel tells apart.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Context, MAX_PATHS};
use crate::control::{Burst, FabricSample};
use crate::policy::{Lane, MAX_TIERS, PerLane, Rate};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice {
    /// The job's slot.
    pub job: u8,
    pub tier: u8,
}

impl Slice {
    pub fn id(self) -> usize {
        usize::from(self.job) * MAX_TIERS + usize::from(self.tier)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SliceSet(u128);

impl SliceSet {
    pub fn has(self, slice: Slice) -> bool {
        self.0 >> slice.id() & 1 == 1
    }
}

impl FromIterator<Slice> for SliceSet {
    fn from_iter<I: IntoIterator<Item = Slice>>(slices: I) -> Self {
        Self(slices.into_iter().fold(0, |bits, slice| bits | 1 << slice.id()))
    }
}

/// What the controller is told at each tick, besides the sample of the whole link.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub slices: Vec<(Slice, SliceSample)>,
    /// The latest vip burst on each path.
    pub bursts: [Option<Burst>; MAX_PATHS],
    /// Vip traffic that shares the port, and that the kernel does not see.
    pub rdma: Rate,
}

/// One slice, since the last sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct SliceSample {
    pub bytes: PerLane<u64>,
    /// TCP payload that was acknowledged, outside the vip lane.
    pub written_bytes: u64,
    /// Whether a bulk flow was held back, by its window or by a stamp.
    pub yielded: bool,
    /// Of its bulk, where it has a queue of its own.
    pub queue: Duration,
    pub fabric: FabricSample,
}

/// All but `path` and `lanes` are about its bulk.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SlicePlan {
    pub path: usize,
    pub lanes: PerLane<Option<Lane>>,
    pub ceiling: Option<Rate>,
    /// Whether it may be given a ceiling, and then its share against the others that may.
    pub queue_share: Option<u8>,
    /// What its flows' share of a bottleneck, and their least window, are multiplied by.
    pub weight: f64,
    pub least_multiple: u64,
    /// A transfer need not last to prove itself bulk.
    pub expects_bulk: bool,
}

/// What a slice is promised and held to, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SliceDecision {
    #[serde(rename = "ceiling_bps")]
    pub ceiling: Option<Rate>,
    #[serde(rename = "floor_bps")]
    pub floor: Option<Rate>,
    pub weight: u8,
    /// Where the flows of each lane go, if not there.
    pub moved: PerLane<Option<Lane>>,
    /// One for each of these that is not as usual, else one that says `traffic`.
    pub contexts: Vec<Context>,
}

impl SliceDecision {
    /// A deadline's floor drifts all the time, which is not worth reporting.
    pub fn differs_from(&self, last: &Self) -> bool {
        let moved = |now: Option<Rate>, then: Option<Rate>| match now.zip(then) {
            Some((now, then)) => now != then && !(0.9..=1.1).contains(&now.share_of(then)),
            None => now != then,
        };
        let causes = |of: &Self| {
            let without_phase = |cause: &Context| Context { phase: None, ..cause.clone() };
            of.contexts.iter().map(without_phase).collect::<Vec<_>>()
        };
        moved(self.ceiling, last.ceiling)
            || moved(self.floor, last.floor)
            || (self.weight, self.moved) != (last.weight, last.moved)
            || causes(self) != causes(last)
    }
}
