//! What the controller decides. Both shapers carry out the same plan.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::policy::{Dscp, PerLane, Rate};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// What all lanes share. `None`: unknown, so only ceilings limit them.
    pub link_rate: Option<Rate>,
    /// The pace of bulk flows whose least window is still too much. `None`: the siding is shut.
    pub siding_rate: Option<Rate>,
    /// The size of the current or next burst. 0: unknown.
    pub expected_burst_bytes: u64,
    pub expected_burst_span: Duration,
    pub burst_quiet: Duration,
    pub max_hold: Duration,
    /// Times kept free for forecast bursts, earliest first.
    pub windows: Vec<Window>,
    /// The windows hold only until a burst newer than this one begins.
    pub seen_burst_start: Time,
    pub lanes: PerLane<LanePlan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LanePlan {
    pub ceiling: Option<Rate>,
    /// Served even during a burst. Zero while the lane is ahead of its floor.
    pub guarantee: Rate,
    /// For a lane whose guarantee comes and goes: the rate at which light flows skip the queue.
    pub light_rate: Option<Rate>,
    pub dscp: Option<Dscp>,
    /// The queueing delays at which packets are marked and dropped.
    pub mark_after: Option<Duration>,
    pub drop_after: Duration,
    /// `None` leaves TCP's windows alone.
    pub steering: Option<Steering>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steering {
    /// The queueing delay that flows aim at.
    pub target: Duration,
    pub least_window: u64,
    /// A flow's share of a bottleneck, as a multiple of a bulk flow's.
    pub weight: u64,
}

impl Plan {
    /// The most that a lane can send when it has the link to itself.
    pub fn open_rate(&self, lane: &LanePlan) -> Option<Rate> {
        [self.link_rate, lane.ceiling].into_iter().flatten().min()
    }
}

/// What the bulk lane may send, and why.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// `None`: no limit.
    #[serde(rename = "rate_bps")]
    pub rate: Option<Rate>,
    pub reason: Reason,
}

impl Decision {
    /// Whether it is worth reporting: an estimate that wanders by a few percent is not.
    pub fn differs_from(&self, last: &Self) -> bool {
        let moved = match self.rate.zip(last.rate) {
            Some((now, then)) => now != then && !(0.95..=1.05).contains(&now.share_of(then)),
            None => self.rate != last.rate,
        };
        moved || self.reason != last.reason
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// No vip traffic has been seen lately.
    NothingToProtect,
    /// The lane has had nothing to send lately.
    NoDemand,
    /// Between bursts.
    Gap,
    /// The operator's ceiling is the limit.
    Ceiling,
    /// A burst has the link.
    Burst,
    /// A burst is about to begin.
    Forecast,
    /// The fabric is queueing, and the rate is what the lane lately got.
    Congestion,
    /// The lane has gone without for so long that its floor is served regardless.
    Floor,
    /// The job's bursts wait for a thinner uplink, so bulk keeps what they leave of this link.
    OtherPath,
    /// RDMA is using the port.
    Rdma,
}
