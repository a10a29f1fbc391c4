//! The kernel's schedule arithmetic, run in user space for a simulated link.

use std::time::Duration;

use super::intf::{budget, placement, plan, request};
use super::schedule::{booked_until, lane_schedule, latest_burst, link_schedule};
use crate::control::{Burst, Plan, Time};
use crate::policy::{Lane, PerLane};

// SAFETY: these match bpf/native.c, which touches nothing but its arguments.
unsafe extern "C" {
    safe fn viplane_charge_vip(link: &mut budget, plan: &plan, request: &request);
    safe fn viplane_place(
        link: &mut budget,
        link_plan: &plan,
        lane: &mut budget,
        lane_plan: &plan,
        request: &request,
    ) -> placement;
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub departure: Time,
    pub queue: Duration,
}

/// One link's budgets, as the `edt` shaper keeps them.
#[derive(Default)]
pub struct NativeShaper {
    link: (budget, plan),
    lanes: PerLane<(budget, plan)>,
}

impl NativeShaper {
    pub fn follow(&mut self, plan: &Plan) {
        self.link.1.fallback = link_schedule(plan);
        for lane in Lane::ALL {
            self.lanes[lane].1.fallback = lane_schedule(&plan.lanes[lane]);
        }
    }

    pub fn send_vip(&mut self, now: Time, bytes: u32) {
        let request = request { now_ns: now.nanos(), bytes, ..Default::default() };
        viplane_charge_vip(&mut self.link.0, &self.link.1, &request);
    }

    /// `None`: dropped. `not_before` is the departure of the flow's previous packet.
    pub fn send(&mut self, lane: Lane, now: Time, bytes: u32, not_before: Time) -> Option<Placed> {
        let not_before_ns = not_before.nanos();
        let request = request { now_ns: now.nanos(), not_before_ns, bytes, ..Default::default() };
        let (budget, plan) = &mut self.lanes[lane];
        let placed = viplane_place(&mut self.link.0, &self.link.1, budget, plan, &request);
        (placed.refused == 0).then(|| Placed {
            departure: Time::from_nanos(placed.depart_ns).max(not_before),
            queue: Duration::from_nanos(placed.queue_ns),
        })
    }

    pub fn latest_burst(&self) -> Option<Burst> {
        latest_burst(&self.link.0)
    }

    pub fn booked_until(&self, lane: Lane) -> Time {
        booked_until(&self.link.0, &self.lanes[lane].0)
    }
}
