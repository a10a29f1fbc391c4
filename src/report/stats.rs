//! The figures that both `lane_stats` events and `status` carry.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::millis;
use crate::control::Steps;
use crate::datapath::{Counters, LaneTotals, Totals};
use crate::policy::{Direction, Lane, PerDirection, PerLane, Rate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateSource {
    Flag,
    Config,
    Device,
    Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkRate {
    /// `None` until there is an estimate.
    pub link_rate_bps: Option<Rate>,
    pub link_rate_source: RateSource,
}

/// What one direction of the fabric is thought to give.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fabric {
    pub capacity_bps: Option<Rate>,
    /// The mean over the last interval, without viplane's own delay.
    pub queue_ms: f64,
}

impl Fabric {
    pub fn between(
        earlier: &PerLane<LaneTotals>,
        now: &PerLane<LaneTotals>,
        capacity_bps: Option<Rate>,
    ) -> Self {
        let new = Lane::ALL.map(|lane| now[lane].since(&earlier[lane]));
        let round_trips: u64 = new.iter().map(|lane| lane.round_trips).sum();
        let queue_ns: u64 = new.iter().map(|lane| lane.fabric_queue_ns).sum();
        Self { capacity_bps, queue_ms: millis(Duration::from_nanos(queue_ns / round_trips.max(1))) }
    }
}

/// Counts are since the start. The rate and the delay are over the last interval.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LaneStats {
    pub rate_bps: Rate,
    pub delay_ms: f64,
    pub bytes: u64,
    pub packets: u64,
    pub ecn_marked: u64,
    pub dropped: u64,
    pub windows_lowered: u64,
    pub fabric_marks: u64,
    pub losses: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub interval_ms: f64,
    pub egress: PerLane<LaneStats>,
    pub ingress: PerLane<LaneStats>,
    pub fabric: PerDirection<Fabric>,
    pub counters: Counters,
    /// By fq, past a limit of its own. What HTB drops is in the lanes' counts.
    #[serde(default)]
    pub qdisc_dropped: u64,
    #[serde(default)]
    pub job: JobStats,
}

/// The job, as the bursts that this node sends show it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobStats {
    /// What a step sends. `None` until the job has kept a steady rhythm.
    pub step_bytes: Option<u64>,
    /// Over the last interval in which a burst ended.
    pub step_ms: Option<f64>,
    /// Sums since the start: the bursts' bytes, their time with the gaps before them, and without.
    pub bytes: u64,
    pub total_ms: f64,
    pub collective_ms: f64,
}

/// Means over some span.
#[derive(Clone, Copy, Debug)]
pub struct StepTimes {
    pub step_ms: f64,
    pub collective_ms: f64,
}

impl JobStats {
    pub fn after(earlier: &Self, steps: Steps) -> Self {
        let (total_ms, collective_ms) = (millis(steps.time), millis(steps.in_bursts));
        let now = Self {
            step_bytes: steps.step_bytes,
            step_ms: None,
            bytes: steps.bytes,
            total_ms,
            collective_ms,
        };
        Self {
            step_ms: now.steps_since(earlier).map(|times| times.step_ms).or(earlier.step_ms),
            ..now
        }
    }

    /// `None` if the job has sent nothing since.
    pub fn steps_since(&self, earlier: &Self) -> Option<StepTimes> {
        let bytes = self.bytes.checked_sub(earlier.bytes).filter(|&bytes| bytes > 0)?;
        let per_step =
            |ms: f64| Some((ms * self.step_bytes? as f64 / bytes as f64 * 1000.0).round() / 1000.0);
        Some(StepTimes {
            step_ms: per_step(self.total_ms - earlier.total_ms)?,
            collective_ms: per_step(self.collective_ms - earlier.collective_ms)?,
        })
    }
}

impl Traffic {
    pub fn lanes(&self, direction: Direction) -> &PerLane<LaneStats> {
        match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        }
    }

    pub fn between(
        earlier: &Totals,
        now: &Totals,
        interval: Duration,
        capacity: PerDirection<Option<Rate>>,
    ) -> Self {
        let stats = |earlier: &LaneTotals, total: &LaneTotals| {
            let new = total.since(earlier);
            LaneStats {
                rate_bps: Rate::of(new.bytes, interval),
                delay_ms: millis(Duration::from_nanos(new.delay_ns / new.packets.max(1))),
                bytes: total.bytes,
                packets: total.packets,
                ecn_marked: total.marked,
                dropped: total.dropped,
                windows_lowered: total.windows_lowered,
                fabric_marks: total.fabric_marks,
                losses: total.losses,
            }
        };
        Self {
            interval_ms: millis(interval),
            egress: PerLane::from_fn(|lane| {
                stats(&earlier.lanes.egress[lane], &now.lanes.egress[lane])
            }),
            ingress: PerLane::from_fn(|lane| {
                stats(&earlier.lanes.ingress[lane], &now.lanes.ingress[lane])
            }),
            fabric: PerDirection::from_fn(|way| {
                Fabric::between(&earlier.lanes[way], &now.lanes[way], capacity[way])
            }),
            counters: now.counters,
            ..Self::default()
        }
    }

    /// The same rates and delays, with the counts and the capacity of this moment.
    pub fn brought_up_to_date(
        &self,
        totals: &Totals,
        capacity: PerDirection<Option<Rate>>,
    ) -> Self {
        let counts = Self::between(totals, totals, Duration::ZERO, PerDirection::default());
        let merged = |counts: &PerLane<LaneStats>, rates: &PerLane<LaneStats>| {
            PerLane::from_fn(|lane| {
                let LaneStats { rate_bps, delay_ms, .. } = rates[lane];
                LaneStats { rate_bps, delay_ms, ..counts[lane] }
            })
        };
        Self {
            egress: merged(&counts.egress, &self.egress),
            ingress: merged(&counts.ingress, &self.ingress),
            fabric: PerDirection::from_fn(|way| Fabric {
                capacity_bps: capacity[way],
                ..self.fabric[way]
            }),
            counters: totals.counters,
            ..*self
        }
    }
}
