//! One link's controller.
//!
//! The kernel yields to a burst by itself, packet by packet. What it cannot know is how long the
//! burst will be, when the next one comes, whether a floor is due, and how much each flow should
//! keep queued. The controller works those out, and says why bulk has the rate that it has.

use std::time::Duration;

use super::allowance::Allowance;
use super::bursts::BurstTracker;
use super::capacity::Capacity;
use super::floor::FloorAccount;
use super::forecast::Rhythm;
use super::{Burst, Decision, Forecast, LanePlan, Plan, Reason, Sample, Time};
use crate::policy::{Lane, LaneLimits, Lanes, PerLane, Rate, Tunables};

/// How long after its last burst a job still counts as running.
const JOB_LINGERS: Duration = Duration::from_secs(30);
const DEMAND_LINGERS: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_millis(20);
/// Where a queue delays no burst, a longer one means larger packets and less CPU.
const RELAXED_QUEUE_FACTOR: u32 = 4;
/// Two GSO packets. A slow lane must be able to queue them, or TCP could never fill it.
const LEAST_QUEUE_BYTES: u64 = 140_000;
const MAX_QUEUE_LIMIT: Duration = Duration::from_secs(2);
/// Ethernet, IP and TCP with timestamps, for each segment.
const HEADER_BYTES: u64 = 66;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// As stated by the operator or the device.
    pub link_rate: Option<Rate>,
    pub mtu: u32,
    /// Whether a queued packet leaves whatever happens later, as a stamped one does.
    pub commits_packets: bool,
    pub lanes: Lanes,
    pub tunables: Tunables,
}

#[derive(Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub decision: Decision,
    /// A burst that has just ended, and what had been forecast for it.
    pub finished: Option<(Burst, Option<Forecast>)>,
    pub next_tick: Duration,
}

#[derive(Debug)]
pub struct Controller {
    settings: Settings,
    last_tick: Option<Time>,
    last_bulk: Option<Time>,
    bursts: BurstTracker,
    rhythm: Rhythm,
    capacity: Capacity,
    bulk_floor: FloorAccount,
    allowances: PerLane<Allowance>,
    /// The link time that the yielding lanes have committed, smoothed.
    committed: Duration,
    plan: Plan,
}

impl Controller {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            last_tick: None,
            last_bulk: None,
            bursts: BurstTracker::default(),
            rhythm: Rhythm::default(),
            capacity: Capacity::default(),
            bulk_floor: FloorAccount::default(),
            allowances: PerLane::default(),
            committed: Duration::ZERO,
            plan: Plan::default(),
        }
    }

    pub fn settings_mut(&mut self) -> &mut Settings {
        &mut self.settings
    }

    /// The stated rate, else the estimate.
    pub fn link_rate(&self) -> Option<Rate> {
        self.settings.link_rate.or(self.capacity.estimate())
    }

    pub fn limits(&self) -> PerLane<LaneLimits> {
        self.settings.lanes.resolve(self.link_rate())
    }

    /// Floors and ceilings alone: what the kernel does when the controller has stopped.
    pub fn fallback(&self) -> Plan {
        let (limits, link_rate) = (self.limits(), self.settings.link_rate);
        let lane = |lane| self.lane_plan(limits[lane], link_rate, self.queue_target(false));
        Plan {
            link_rate,
            burst_quiet: self.settings.tunables.burst_quiet,
            lanes: PerLane::from_fn(lane),
            ..Plan::default()
        }
    }

    pub fn step(&mut self, sample: &Sample) -> Outcome {
        let (now, tunables) = (sample.now, self.settings.tunables);
        let elapsed = now - self.last_tick.replace(now).unwrap_or(now);
        let finished = self.learn(sample);
        let live = self.bursts.live();
        let protecting = sample.burst.is_some_and(|burst| now - burst.end < JOB_LINGERS);

        // An estimate may be too low, so it limits nothing unless there is a job to protect.
        let link_rate = self.link_rate().filter(|_| protecting).or(self.settings.link_rate);
        let link_rate = link_rate.map(|rate| rate.scaled(1.0 - tunables.headroom));
        let (limits, target) = (self.limits(), self.queue_target(protecting));
        let mut lanes = PerLane::from_fn(|lane| self.lane_plan(limits[lane], link_rate, target));

        let due = self.bulk_floor.settle(limits.bulk.floor, &sample.lanes.bulk, elapsed);
        lanes.bulk.guarantee = due.min(limits.bulk.ceiling.unwrap_or(due));
        self.watch_queues(sample, target);
        for lane in Lane::YIELDING.into_iter().filter(|_| tunables.steer_windows) {
            lanes[lane].flow_allowance = self.allowances[lane].bytes();
        }

        self.plan = Plan {
            link_rate,
            burst_quiet: tunables.burst_quiet,
            max_hold: tunables.max_hold,
            lanes,
            ..Plan::default()
        };
        if tunables.forecast && protecting {
            self.plan.expected_burst_bytes = self.rhythm.next().map_or(0, |next| next.bytes);
            self.plan.windows = self.rhythm.windows(live, self.committed, tunables.idle_cost);
            self.plan.windows.retain(|window| window.end > now);
        }

        let busy = live.is_some() || sample.lanes.values().any(|lane| lane.waiting);
        Outcome {
            decision: self.decide(now, protecting),
            plan: self.plan.clone(),
            finished,
            next_tick: if busy || self.has_demand(now) { tunables.tick } else { IDLE_TICK },
        }
    }

    fn learn(&mut self, sample: &Sample) -> Option<(Burst, Option<Forecast>)> {
        if sample.lanes.bulk.sent_bytes > 0 || sample.lanes.bulk.waiting {
            self.last_bulk = Some(sample.now);
        }
        let acked = sample.lanes.values().fold(0, |sum: u64, l| sum.saturating_add(l.acked_bytes));
        let segments = acked / u64::from(self.settings.mtu).saturating_sub(52).max(HEADER_BYTES);
        self.capacity.observe(sample.now, acked.saturating_add(segments * HEADER_BYTES));

        let quiet = self.settings.tunables.burst_quiet;
        let burst = self.bursts.observe(sample.now, sample.burst, quiet)?;
        let forecast = self.rhythm.next();
        self.rhythm.record(&burst);
        Some((burst, forecast))
    }

    fn queue_target(&self, protecting: bool) -> Duration {
        let tight = protecting && self.settings.commits_packets;
        self.settings.tunables.queue_target * if tight { 1 } else { RELAXED_QUEUE_FACTOR }
    }

    fn lane_plan(&self, limits: LaneLimits, link: Option<Rate>, target: Duration) -> LanePlan {
        let tunables = &self.settings.tunables;
        let rate = [link, limits.ceiling].into_iter().flatten().min().unwrap_or(Rate::MAX);
        let least = rate.time_for(LEAST_QUEUE_BYTES).min(MAX_QUEUE_LIMIT);
        let one_window = rate.time_for(4 * u64::from(self.settings.mtu));
        LanePlan {
            ceiling: limits.ceiling,
            guarantee: limits.floor,
            mark_after: tunables.ecn.then_some((3 * target).max(one_window)),
            drop_after: tunables.queue_limit.max(least),
            flow_allowance: None,
        }
    }

    /// A lane that is held says nothing about its queue in the gaps, so those ticks are skipped.
    fn watch_queues(&mut self, sample: &Sample, target: Duration) {
        let mut committed = None;
        for lane in Lane::YIELDING {
            let (seen, plan) = (sample.lanes[lane], self.plan.lanes[lane]);
            let Some(rate) = self.plan.open_rate(&plan) else {
                self.allowances[lane] = Allowance::default();
                continue;
            };
            let held = self.is_clearing(sample.now) || self.bursts.live().is_some();
            if seen.sent_bytes == 0 || (held && plan.guarantee == Rate::ZERO) {
                continue;
            }
            let least = 2 * u64::from(self.settings.mtu);
            self.allowances[lane].follow(seen.queue, target, rate, least);
            if !held && self.settings.commits_packets {
                let share = self.plan.link_rate.map_or(1.0, |link| rate.share_of(link));
                committed = committed.max(Some(seen.queue.min(MAX_QUEUE_LIMIT).mul_f64(share)));
            }
        }
        if let Some(committed) = committed {
            self.committed = (self.committed * 15 + committed) / 16;
        }
    }

    fn is_clearing(&self, now: Time) -> bool {
        self.plan.windows.first().is_some_and(|window| window.start <= now)
    }

    fn has_demand(&self, now: Time) -> bool {
        self.last_bulk.is_some_and(|last| now - last < DEMAND_LINGERS)
    }

    fn decide(&self, now: Time, protecting: bool) -> Decision {
        let bulk = &self.plan.lanes.bulk;
        let open = self.plan.open_rate(bulk);
        let contested = protecting && self.has_demand(now) && self.plan.link_rate.is_some();
        let (rate, reason) = match self.bursts.live() {
            Some(_) if contested && bulk.guarantee > Rate::ZERO => {
                (Some(bulk.guarantee), Reason::Floor)
            }
            Some(_) if contested => (Some(Rate::ZERO), Reason::Burst),
            _ if contested && self.is_clearing(now) => (Some(bulk.guarantee), Reason::Forecast),
            _ if open.is_some() && open == bulk.ceiling => (open, Reason::Ceiling),
            _ if !protecting => (open, Reason::NothingToProtect),
            _ if !self.has_demand(now) => (open, Reason::NoDemand),
            _ => (open, Reason::Gap),
        };
        Decision { rate, reason }
    }
}
