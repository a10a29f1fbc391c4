//! The controller of one direction of one link.
//!
//! The kernel yields to a burst and to a queue by itself, packet by packet. What it cannot know is
//! how long the burst will be, when the next one comes, whether a floor is due, and what the
//! fabric can carry. The controller works those out, and says why bulk has the rate that it has.

use std::time::Duration;

use super::bursts::BurstTracker;
use super::capacity::Capacity;
use super::context::MOST_CLAIMED;
use super::demand::Demand;
use super::floor::FloorAccount;
use super::forecast::Rhythm;
use super::{
    Announced, Burst, Decision, Forecast, LanePlan, Outlook, Plan, Reason, Sample, Steering, Steps,
    Time, Window,
};
use crate::policy::{Direction, Lane, LaneLimits, Lanes, PerLane, Rate, Tunables};

/// How long after its last burst a job still counts as running.
const JOB_LINGERS: Duration = Duration::from_secs(30);
const IDLE_TICK: Duration = Duration::from_millis(20);
/// Two GSO packets. A slow lane must be able to queue them, or TCP could never fill it.
const LEAST_QUEUE_BYTES: u64 = 140_000;
const MAX_QUEUE_LIMIT: Duration = Duration::from_secs(2);
/// A measured rate may be too low, so the lanes are left room to prove it wrong.
const ROOM_ABOVE_ESTIMATE: f64 = 1.25;
/// A standard flow may be a collective that nothing has recognised.
const STANDARD_WEIGHT: u64 = 8;
const SIDING_SHARE: f64 = 0.01;
/// After a burst the link idles until the next flow leaves the siding.
const SLOWEST_SIDING_TURN: Duration = Duration::from_millis(10);
/// How far ahead of a forecast burst marking begins: time for the sender to hear of it.
const EARLY_MARKING: Duration = Duration::from_millis(5);
/// The link is kept at least this long for a burst that a job has announced, and for RDMA.
const LEAST_WINDOW_TIME: Duration = Duration::from_millis(5);
/// RDMA has only what the other lanes leave it, so it is left room to show that it wants more.
const ROOM_ABOVE_RDMA: f64 = 2.0;
/// Below the first share of the link RDMA is chatter. Above the second it is a burst.
const RDMA_CHATTER: f64 = 0.01;
const RDMA_BURST: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub direction: Direction,
    /// As stated by the operator or the device.
    pub link_rate: Option<Rate>,
    pub mtu: u32,
    /// Whether a packet queued here leaves whatever happens later, as a stamped one does.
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
    /// Whether a burst is giving up some of the link to the floors that were claimed.
    pub is_claimed_from_burst: bool,
    pub next_tick: Duration,
}

#[derive(Debug)]
pub struct Controller {
    settings: Settings,
    last_tick: Option<Time>,
    bulk: Demand,
    bulk_floor: FloorAccount,
    bursts: BurstTracker,
    rhythm: Rhythm,
    steps: Steps,
    capacity: Capacity,
    /// How long the yielding lanes go on after they are told to stop, smoothed.
    committed: Duration,
    plan: Plan,
}

impl Controller {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            last_tick: None,
            bulk: Demand::default(),
            bulk_floor: FloorAccount::default(),
            bursts: BurstTracker::default(),
            rhythm: Rhythm::default(),
            steps: Steps::default(),
            capacity: Capacity::default(),
            committed: Duration::ZERO,
            plan: Plan::default(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn settings_mut(&mut self) -> &mut Settings {
        &mut self.settings
    }

    pub fn steps(&self) -> Steps {
        self.steps
    }

    pub fn next_burst(&self) -> Option<Forecast> {
        self.rhythm.next()
    }

    /// That of the last step.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The stated rate, else the estimate.
    pub fn link_rate(&self) -> Option<Rate> {
        self.settings.link_rate.or(self.capacity.peak())
    }

    /// What the fabric gives now. Until it has been seen full, that is taken to be all of the link.
    pub fn capacity(&self) -> Option<Rate> {
        [self.capacity.estimate(), self.settings.link_rate].into_iter().flatten().min()
    }

    /// The fabric's queueing delay, lately.
    pub fn fabric_queue(&self) -> Duration {
        self.capacity.queue()
    }

    /// Ceilings limit what this node sends.
    pub fn limits(&self) -> PerLane<LaneLimits> {
        let limits = self.settings.lanes.resolve(self.link_rate());
        match self.settings.direction {
            Direction::Egress => limits,
            Direction::Ingress => {
                PerLane::from_fn(|lane| LaneLimits { ceiling: None, ..limits[lane] })
            }
        }
    }

    /// Floors and ceilings alone: what the kernel does when the controller has stopped.
    pub fn fallback(&self) -> Plan {
        let (limits, link_rate) = (self.limits(), self.settings.link_rate);
        let lane =
            |lane| LanePlan { steering: None, ..self.lane_plan(lane, limits[lane], link_rate) };
        Plan {
            link_rate,
            burst_quiet: self.settings.tunables.burst_quiet,
            lanes: PerLane::from_fn(lane),
            ..Plan::default()
        }
    }

    pub fn step(&mut self, sample: &Sample) -> Outcome {
        self.step_with(sample, &Outlook::default())
    }

    pub fn step_with(&mut self, sample: &Sample, outlook: &Outlook) -> Outcome {
        let now = sample.now;
        let elapsed = now - self.last_tick.replace(now).unwrap_or(now);
        let finished = self.learn(sample);
        let protecting = sample.burst.is_some_and(|burst| now - burst.end < JOB_LINGERS);

        let limits = self.limits();
        self.plan = self.open_plan(&limits, protecting);
        self.serve_floor(limits.bulk, sample, elapsed);
        self.serve_claims(limits.bulk, outlook);
        self.plan.seen_burst_start = sample.burst.map(|burst| burst.start).unwrap_or_default();
        // Holding leaves the link idle for a moment after each burst. A job that barely pauses is
        // bound by the link, and may be waiting for the very bulk that we would hold.
        if self.bursts.barely_pause() || outlook.is_bound_elsewhere {
            (self.plan.max_hold, self.plan.siding_rate) = (Duration::ZERO, None);
        } else if protecting {
            self.clear_for_bursts(now, outlook);
        }
        let has_rdma = self.make_room_for_rdma(now, outlook.rdma);

        let is_live = self.bursts.live().is_some();
        Outcome {
            decision: self.decide(now, protecting, has_rdma, outlook),
            plan: self.plan.clone(),
            finished,
            is_claimed_from_burst: is_live
                && outlook.claimed > Rate::ZERO
                && !outlook.is_bound_elsewhere,
            next_tick: self.next_tick(sample, protecting || has_rdma),
        }
    }

    /// Each tick costs CPU time, so they are frequent only while they can change something.
    fn next_tick(&self, sample: &Sample, has_job: bool) -> Duration {
        let is_waiting = sample.lanes.values().any(|lane| lane.waiting);
        if self.bursts.live().is_some() || is_waiting || self.bulk.exists(sample.now) {
            self.settings.tunables.tick
        } else if has_job {
            IDLE_TICK
        } else {
            2 * IDLE_TICK
        }
    }

    fn learn(&mut self, sample: &Sample) -> Option<(Burst, Option<Forecast>)> {
        let Tunables { queue_target, burst_quiet, .. } = self.settings.tunables;
        let bulk = &sample.lanes.bulk;
        self.bulk.observe(sample.now, bulk);
        self.capacity.observe(sample.now, &sample.fabric, queue_target.mul_f64(0.75));

        // A lane that is held says nothing about its queue in the gaps.
        if bulk.sent_bytes > 0 && self.bursts.live().is_none() && !self.is_clearing(sample.now) {
            let here = if self.settings.commits_packets { bulk.queue } else { Duration::ZERO };
            let committed = here.saturating_add(sample.fabric.mean_queue()).min(MAX_QUEUE_LIMIT);
            self.committed = (self.committed * 15 + committed) / 16;
        }

        let burst = self.bursts.observe(sample.now, sample.burst, burst_quiet)?;
        let forecast = self.rhythm.next();
        self.rhythm.record(&burst);
        self.steps.record(&burst, self.rhythm.steady_step_bytes());
        Some((burst, forecast))
    }

    /// With no job to protect, an estimate limits nothing and none of the link is kept spare.
    fn open_plan(&self, limits: &PerLane<LaneLimits>, protecting: bool) -> Plan {
        let tunables = &self.settings.tunables;
        let link_rate = match self.settings.link_rate {
            stated if !protecting => stated,
            Some(stated) => Some(stated.scaled(1.0 - tunables.headroom)),
            None => self.capacity.peak().map(|peak| peak.scaled(ROOM_ABOVE_ESTIMATE)),
        };
        Plan {
            link_rate,
            siding_rate: self.capacity().map(|rate| self.siding_rate(coarse(rate))),
            burst_quiet: tunables.burst_quiet,
            max_hold: tunables.max_hold,
            lanes: PerLane::from_fn(|lane| self.lane_plan(lane, limits[lane], link_rate)),
            ..Plan::default()
        }
    }

    fn siding_rate(&self, capacity: Rate) -> Rate {
        let timely = Rate::of(self.least_window(), SLOWEST_SIDING_TURN).min(capacity.scaled(0.1));
        capacity.scaled(SIDING_SHARE).max(timely)
    }

    fn lane_plan(&self, lane: Lane, limits: LaneLimits, link: Option<Rate>) -> LanePlan {
        let tunables = &self.settings.tunables;
        let rate = [link, limits.ceiling].into_iter().flatten().min().unwrap_or(Rate::MAX);
        let least_queue = rate.time_for(LEAST_QUEUE_BYTES).min(MAX_QUEUE_LIMIT);
        let least_window = self.least_window();
        let target = tunables.queue_target.max(rate.time_for(2 * least_window));
        let weight = if lane == Lane::Standard { STANDARD_WEIGHT } else { 1 };
        let steered = tunables.steer_windows && lane != Lane::Vip;
        LanePlan {
            ceiling: limits.ceiling,
            guarantee: limits.floor,
            light_rate: (lane == Lane::Bulk).then_some(limits.floor),
            dscp: self.settings.lanes.0[lane].dscp,
            mark_after: tunables.ecn.then_some(target.saturating_mul(4)),
            drop_after: tunables.queue_limit.max(least_queue),
            steering: steered.then_some(Steering { target, least_window, weight }),
        }
    }

    /// Two segments: with one, the receiver would delay each ACK.
    pub(super) fn least_window(&self) -> u64 {
        2 * u64::from(self.settings.mtu)
    }

    fn serve_floor(&mut self, limits: LaneLimits, sample: &Sample, elapsed: Duration) {
        let usual = self.least_window();
        let (sent, restrained) =
            (sample.lanes.bulk.sent_bytes, self.bulk.is_restrained(sample.now));
        let due = self.bulk_floor.settle(limits.floor, sent, restrained, elapsed, usual);

        let bulk = &mut self.plan.lanes.bulk;
        bulk.guarantee = due.rate.min(limits.ceiling.unwrap_or(due.rate));
        bulk.steering = bulk.steering.map(|s| Steering { least_window: due.least_window, ..s });
        if due.rate > Rate::ZERO {
            self.plan.siding_rate = None;
        }
    }

    /// Vip is held to the rest, or the two would race for a queue in the fabric.
    fn serve_claims(&mut self, limits: LaneLimits, outlook: &Outlook) {
        if outlook.claimed == Rate::ZERO {
            return;
        }
        let most = self.plan.link_rate.map(|link| link.scaled(MOST_CLAIMED));
        let claimed = [most, limits.ceiling].into_iter().flatten().fold(outlook.claimed, Rate::min);
        let PerLane { vip, bulk, .. } = &mut self.plan.lanes;
        bulk.guarantee = bulk.guarantee.max(claimed);
        self.plan.siding_rate = None;
        if self.settings.direction == Direction::Egress {
            let rest = self.plan.link_rate.map(|link| link.less(claimed).max(Rate::MIN));
            vip.ceiling = [vip.ceiling, rest].into_iter().flatten().min();
        }
    }

    /// Returns whether there is enough of it to matter.
    fn make_room_for_rdma(&mut self, now: Time, rdma: Rate) -> bool {
        let Some(link) = self.link_rate().filter(|&link| rdma.share_of(link) > RDMA_CHATTER) else {
            return false;
        };
        let floors = self.limits().values().fold(Rate::MIN, |sum, lane| sum.plus(lane.floor));
        self.plan.link_rate = Some(coarse(link.less(rdma.scaled(ROOM_ABOVE_RDMA))).max(floors));
        // What arrives knows no rate, and yields only to a burst.
        if self.settings.direction == Direction::Ingress && rdma.share_of(link) > RDMA_BURST {
            self.plan.windows =
                vec![Window { start: now, end: now + IDLE_TICK + LEAST_WINDOW_TIME }];
        }
        true
    }

    /// A job's word comes before its rhythm.
    fn clear_for_bursts(&mut self, now: Time, outlook: &Outlook) {
        let Tunables { idle_cost, forecast, max_hold, .. } = self.settings.tunables;
        if let Some(next) = self.rhythm.next().filter(|_| forecast) {
            self.plan.expected_burst_bytes = next.bytes;
            self.plan.expected_burst_span = next.duration;
        }
        if let Some(Announced { due, bytes }) = outlook.announced {
            let span = self.capacity().map(|rate| rate.time_for(bytes)).unwrap_or_default();
            if bytes > 0 {
                (self.plan.expected_burst_bytes, self.plan.expected_burst_span) = (bytes, span);
            }
            let window = |due: Time| Window {
                start: due.before(self.committed),
                end: due + span.min(max_hold).max(LEAST_WINDOW_TIME),
            };
            self.plan.windows.extend(due.map(window));
        } else if forecast && !outlook.steps_are_interrupted {
            self.plan.windows = self.rhythm.windows(self.bursts.live(), self.committed, idle_cost);
        }
        self.plan.windows.retain(|window| window.end > now);

        if self.is_clearing(now + EARLY_MARKING) {
            let bulk = &mut self.plan.lanes.bulk;
            bulk.mark_after = bulk.mark_after.map(|delay| delay / 4);
        }
    }

    fn is_clearing(&self, at: Time) -> bool {
        self.plan.windows.first().is_some_and(|window| window.start <= at)
    }

    fn decide(&self, now: Time, protecting: bool, has_rdma: bool, outlook: &Outlook) -> Decision {
        let bulk = &self.plan.lanes.bulk;
        let open = self.plan.open_rate(bulk);
        let contested = protecting && self.bulk.exists(now) && self.plan.link_rate.is_some();
        let congested = self.bulk.has_yielded(now)
            && self.capacity.queue() > self.settings.tunables.queue_target;
        let (rate, reason) = match self.bursts.live() {
            _ if bulk.guarantee > Rate::ZERO && (congested || contested) => {
                (Some(bulk.guarantee), Reason::Floor)
            }
            _ if has_rdma && self.bulk.exists(now) => (open, Reason::Rdma),
            _ if contested && outlook.is_bound_elsewhere => (open, Reason::OtherPath),
            Some(_) if contested => (Some(Rate::ZERO), Reason::Burst),
            _ if contested && self.is_clearing(now) => (Some(Rate::ZERO), Reason::Forecast),
            _ if congested => (Some(self.bulk.rate()), Reason::Congestion),
            _ if open.is_some() && open == bulk.ceiling => (open, Reason::Ceiling),
            _ if !protecting => (open, Reason::NothingToProtect),
            _ if !self.bulk.exists(now) => (open, Reason::NoDemand),
            _ => (open, Reason::Gap),
        };
        Decision { rate, reason }
    }
}

/// Keeps a rate's top four bits, because under HTB each new rate is a netlink request.
fn coarse(rate: Rate) -> Rate {
    let dropped = rate.bps().max(1).ilog2().saturating_sub(3);
    Rate::from_bps(rate.bps() >> dropped << dropped)
}
