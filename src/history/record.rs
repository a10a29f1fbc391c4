//! One line of the history: one device over one interval.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::{Direction, Lane, PerLane, Rate};
use crate::report::Traffic;

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    /// The interval's end, in RFC 3339.
    pub time: String,
    pub host: String,
    pub version: String,
    pub config_hash: String,
    pub iface: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    #[serde(flatten)]
    pub stamp: Stamp,
    pub seconds: f64,
    /// For any part of it.
    pub paused: bool,
    /// These three are `None` where no step was seen.
    pub step_bytes: Option<u64>,
    pub step_ms: Option<f64>,
    pub collective_ms: Option<f64>,
    /// The mean that viplane added to a packet.
    pub own_delay_ms: PerLane<f64>,
    /// The mean, in whichever direction was worse.
    pub fabric_queue_ms: f64,
    /// Both directions together.
    pub bulk_bps: Rate,
}

/// Gathers `lane_stats` events until a record is due.
#[derive(Default)]
pub struct Tally {
    first: Traffic,
    last: Traffic,
    ms: f64,
    paused: bool,
    /// Weighted by packets, and by time.
    delay_ms: PerLane<f64>,
    queue_ms: f64,
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

impl Tally {
    pub fn add(&mut self, traffic: &Traffic, paused: bool) {
        for lane in Lane::ALL {
            let packets =
                traffic.egress[lane].packets.saturating_sub(self.last.egress[lane].packets);
            self.delay_ms[lane] += traffic.egress[lane].delay_ms * packets as f64;
        }
        self.queue_ms += traffic.fabric.egress.queue_ms.max(traffic.fabric.ingress.queue_ms)
            * traffic.interval_ms;
        self.ms += traffic.interval_ms;
        self.paused |= paused;
        self.last = *traffic;
    }

    pub fn span(&self) -> Duration {
        Duration::from_secs_f64(self.ms / 1000.0)
    }

    /// The next begins where this one ends.
    pub fn close(&mut self, stamp: Stamp) -> Record {
        let Self { first, last, .. } = &*self;
        let steps = last.job.steps_since(&first.job);
        let packets = |lane: Lane| {
            last.egress[lane].packets.saturating_sub(first.egress[lane].packets).max(1)
        };
        let bulk = Direction::ALL
            .map(|way| last.lanes(way).bulk.bytes.saturating_sub(first.lanes(way).bulk.bytes));
        let record = Record {
            v: VERSION,
            stamp,
            seconds: rounded(self.ms / 1000.0),
            paused: self.paused,
            step_bytes: steps.and(last.job.step_bytes),
            step_ms: steps.map(|steps| steps.step_ms),
            collective_ms: steps.map(|steps| steps.collective_ms),
            own_delay_ms: PerLane::from_fn(|lane| {
                rounded(self.delay_ms[lane] / packets(lane) as f64)
            }),
            fabric_queue_ms: rounded(self.queue_ms / self.ms),
            bulk_bps: Rate::of(bulk.iter().sum(), self.span()),
        };
        *self = Self { first: *last, last: *last, ..Self::default() };
        record
    }
}
