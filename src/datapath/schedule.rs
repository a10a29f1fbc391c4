//! Turns the controller's plan into the kernel's schedules, and reads its clocks back.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::intf::{self, budget_id, limit};
use super::mapped::MappedArray;
use crate::control::{Burst, LanePlan, Plan, Time};
use crate::policy::{Direction, Lane, PerDirection, PerLane, Rate};

/// After this long without word from the daemon, the kernel keeps only floors and ceilings.
pub const LEASE: Duration = Duration::from_millis(500);

pub(super) const LINK: usize = budget_id::BUDGET_LINK.0 as usize;
pub(super) const SIDING: usize = budget_id::BUDGET_SIDING.0 as usize;
pub(super) const PER_DIRECTION: usize = budget_id::BUDGETS_PER_DIRECTION.0 as usize;

/// A flow that would wait longer in the siding stays on the open line, well clear of TCP's timers.
const SIDING_LIMIT: Duration = Duration::from_millis(40);

/// A flow is heavy once it is this far ahead of a thousandth of the link.
const HEAVY_LEAK_SHARE: f64 = 0.001;
const HEAVY_LINK_TIME: Duration = Duration::from_millis(4);
const HEAVY_LEAST_BYTES: u64 = 512 * 1024;
/// For judging what is heavy while the link's rate is unknown.
const ASSUMED_RATE: Rate = Rate::mbit(1000);

pub struct Schedules {
    plans: MappedArray<intf::plan>,
    budgets: MappedArray<intf::budget>,
}

impl Schedules {
    pub(super) fn new(plans: MappedArray<intf::plan>, budgets: MappedArray<intf::budget>) -> Self {
        Self { plans, budgets }
    }

    /// `queues` is the egress lanes' queueing delay, where only the qdisc knows it.
    pub fn publish(
        &self,
        plans: &PerDirection<Plan>,
        now: Time,
        wall_offset_ns: u64,
        queues: &PerLane<Duration>,
    ) {
        for direction in Direction::ALL {
            let queues = Some(*queues).filter(|_| direction == Direction::Egress);
            let (plan, way) = (&plans[direction], way(0, direction));
            self.publish_way(way, plan, now, wall_offset_ns, queues.unwrap_or_default());
        }
    }

    /// `path` counts from 1.
    pub fn publish_uplink(
        &self,
        path: usize,
        plans: &PerDirection<Plan>,
        now: Time,
        wall_offset_ns: u64,
    ) {
        for direction in Direction::ALL {
            let way = way(path, direction);
            self.publish_way(way, &plans[direction], now, wall_offset_ns, PerLane::default());
        }
    }

    fn publish_way(
        &self,
        way: usize,
        plan: &Plan,
        now: Time,
        wall_offset_ns: u64,
        queues: PerLane<Duration>,
    ) {
        let (lease_end_ns, mut schedules) = ((now + LEASE).nanos(), schedules(plan));
        for lane in Lane::ALL {
            schedules[lane as usize].measured_queue_ns = nanos(queues[lane]);
        }
        for (budget, schedule) in schedules.into_iter().enumerate() {
            let schedule = intf::schedule { lease_end_ns, wall_offset_ns, ..schedule };
            self.swap(way * PER_DIRECTION + budget, schedule);
        }
    }

    /// Written in place: a program reads it only while no lease is running.
    pub fn set_fallback(&self, plans: &PerDirection<Plan>, link_rate: Option<Rate>) {
        for direction in Direction::ALL {
            for (budget, schedule) in schedules(&plans[direction]).into_iter().enumerate() {
                self.plans.write(
                    index(direction, budget),
                    offset_of!(intf::plan, fallback),
                    schedule,
                );
            }
        }

        let rate = link_rate.unwrap_or(ASSUMED_RATE);
        let leak = rate.scaled(HEAVY_LEAK_SHARE).bytes_in(Duration::from_millis(1));
        let heavy = rate.bytes_in(HEAVY_LINK_TIME).max(HEAVY_LEAST_BYTES);
        let field = |offset| self.plans.atomic_u64(LINK, offset);
        field(offset_of!(intf::plan, heavy_leak_bytes_per_ms)).store(leak.max(1), Relaxed);
        field(offset_of!(intf::plan, heavy_bytes)).store(heavy, Relaxed);
    }

    fn swap(&self, budget: usize, schedule: intf::schedule) {
        let current = self.plans.atomic_u64(budget, offset_of!(intf::plan, current));
        let next = (current.load(Relaxed) + 1) % u64::from(limit::PLAN_SLOTS.0);
        let slot = offset_of!(intf::plan, slots) + next as usize * size_of::<intf::schedule>();
        self.plans.write(budget, slot, schedule);
        current.store(next, Release);
    }

    pub fn latest_burst(&self, direction: Direction) -> Option<Burst> {
        self.latest_burst_on(0, direction)
    }

    pub fn latest_burst_on(&self, path: usize, direction: Direction) -> Option<Burst> {
        latest_burst(&self.budgets.read(way(path, direction) * PER_DIRECTION + LINK))
    }

    /// Until when stamped packets of this lane may be waiting.
    pub fn booked_until(&self, lane: Lane) -> Time {
        let link = self.budgets.read(index(Direction::Egress, LINK));
        booked_until(&link, &self.budgets.read(index(Direction::Egress, lane as usize)))
    }
}

fn way(path: usize, direction: Direction) -> usize {
    path * Direction::ALL.len() + direction as usize
}

/// On the node's own link.
fn index(direction: Direction, budget: usize) -> usize {
    direction as usize * PER_DIRECTION + budget
}

pub(super) fn latest_burst(link: &intf::budget) -> Option<Burst> {
    (link.burst_start_ns != 0).then_some(Burst {
        start: Time::from_nanos(link.burst_start_ns),
        end: Time::from_nanos(link.burst_end_ns),
        bytes: link.burst_bytes,
    })
}

pub(super) fn booked_until(link: &intf::budget, lane: &intf::budget) -> Time {
    let shared = if link.clock_ns > link.drain_ns { link.clock_ns } else { 0 };
    Time::from_nanos(shared.max(lane.clock_ns).max(lane.floor_clock_ns))
}

fn nanos(span: Duration) -> u64 {
    span.as_nanos() as u64
}

pub(super) fn cost(rate: Option<Rate>) -> u64 {
    let bit_second = 8_000_000_000 << limit::COST_SHIFT.0;
    let bps = rate.filter(|&rate| rate != Rate::ZERO).map(|rate| rate.max(Rate::MIN).bps());
    bps.map_or(0, |bps| (bit_second + bps / 2) / bps)
}

/// One direction's schedules, by budget id.
pub(super) fn schedules(plan: &Plan) -> [intf::schedule; PER_DIRECTION] {
    std::array::from_fn(|budget| match budget {
        LINK => link_schedule(plan),
        SIDING => intf::schedule {
            cost: cost(plan.siding_rate),
            limit_ns: nanos(SIDING_LIMIT),
            ..Default::default()
        },
        lane => intf::schedule {
            quiet_ns: nanos(plan.burst_quiet.min(plan.max_hold)),
            ..lane_schedule(&plan.lanes[Lane::ALL[lane]])
        },
    })
}

fn link_schedule(plan: &Plan) -> intf::schedule {
    let expected = plan.link_rate.map(|rate| rate.time_for(plan.expected_burst_bytes));
    let mut schedule = intf::schedule {
        cost: cost(plan.link_rate),
        expected_burst_ns: nanos(expected.unwrap_or_default()),
        expected_span_ns: nanos(plan.expected_burst_span),
        seen_burst_start_ns: plan.seen_burst_start.nanos(),
        quiet_ns: nanos(plan.burst_quiet),
        max_hold_ns: nanos(plan.max_hold),
        ..Default::default()
    };
    for (to, window) in schedule.windows.iter_mut().zip(&plan.windows) {
        *to = intf::window { start_ns: window.start.nanos(), end_ns: window.end.nanos() };
    }
    schedule
}

fn lane_schedule(lane: &LanePlan) -> intf::schedule {
    intf::schedule {
        cost: cost(lane.ceiling),
        floor_cost: cost(Some(lane.guarantee)),
        light_cost: cost(lane.light_rate),
        dscp_plus_one: lane.dscp.map_or(0, |dscp| u64::from(dscp.0) + 1),
        mark_ns: lane.mark_after.map_or(u64::MAX, nanos),
        limit_ns: nanos(lane.drop_after),
        flow_target_ns: lane.steering.map_or(0, |steering| nanos(steering.target)),
        flow_least_bytes: lane.steering.map_or(0, |steering| steering.least_window.min(1 << 28)),
        flow_weight: lane.steering.map_or(0, |steering| steering.weight),
        ..Default::default()
    }
}
