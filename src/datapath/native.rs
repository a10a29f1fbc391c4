//! The kernel's arithmetic for the bulk lane, run in user space for a simulated link.

use std::time::Duration;

use super::intf::{budget, flight, placement, request, round_trip, schedule, verdict};
use super::schedule::{LINK, PER_DIRECTION, booked_until, latest_burst, schedules};
use crate::control::{Burst, Plan, Time};
use crate::policy::Lane;

// SAFETY: these match bpf/native.c, which touches nothing but its arguments.
unsafe extern "C" {
    safe fn viplane_charge_vip(all: &mut NativeShaper, request: &request);
    safe fn viplane_place_bulk(all: &mut NativeShaper, request: &request) -> placement;
    safe fn viplane_enter_siding(all: &mut NativeShaper, request: &request) -> u64;
    safe fn viplane_allowed_flight(all: &mut NativeShaper, flight: &flight, now: u64) -> u32;
    safe fn viplane_end_round_trip(
        all: &NativeShaper,
        flight: &mut flight,
        trip: &round_trip,
    ) -> verdict;
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub departure: Time,
    pub queue: Duration,
}

/// One direction's budgets, as the `edt` shaper keeps them.
#[derive(Default)]
#[repr(C)]
pub struct NativeShaper {
    budgets: [budget; PER_DIRECTION],
    schedules: [schedule; PER_DIRECTION],
}

fn request_at(now: Time, bytes: u32) -> request {
    request { now_ns: now.nanos(), bytes, ..Default::default() }
}

impl NativeShaper {
    pub fn follow(&mut self, plan: &Plan) {
        self.schedules = schedules(plan);
    }

    pub fn send_vip(&mut self, now: Time, bytes: u32) {
        viplane_charge_vip(self, &request_at(now, bytes));
    }

    /// `None`: dropped. `not_before` is the departure of the flow's previous packet.
    pub fn send_bulk(&mut self, now: Time, bytes: u32, not_before: Time) -> Option<Placed> {
        let request = request { not_before_ns: not_before.nanos(), ..request_at(now, bytes) };
        let placed = viplane_place_bulk(self, &request);
        (placed.refused == 0).then(|| Placed {
            departure: Time::from_nanos(placed.depart_ns).max(not_before),
            queue: Duration::from_nanos(placed.queue_ns),
        })
    }

    /// `None`: it is shut or full.
    pub fn enter_siding(&mut self, now: Time, bytes: u32) -> Option<Time> {
        let until = viplane_enter_siding(self, &request_at(now, bytes));
        (until != 0).then_some(Time::from_nanos(until))
    }

    /// `None`: as much as the flow likes.
    pub fn allowed_flight(&mut self, flight: &flight, now: Time) -> Option<u32> {
        Some(viplane_allowed_flight(self, flight, now.nanos())).filter(|&bytes| bytes != 0)
    }

    pub fn end_round_trip(&self, flight: &mut flight, trip: &round_trip) -> verdict {
        viplane_end_round_trip(self, flight, trip)
    }

    pub fn latest_burst(&self) -> Option<Burst> {
        latest_burst(&self.budgets[LINK])
    }

    pub fn booked_until(&self) -> Time {
        booked_until(&self.budgets[LINK], &self.budgets[Lane::Bulk as usize])
    }
}
