//! Writes the slices' plans into the kernel, and reads their meters back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use super::intf::{self, from_bytes, limit};
use super::mapped::MappedArray;
use super::schedule::{LEASE, cost};
use crate::control::context::{Slice, SlicePlan, SliceSample};
use crate::control::{FabricSample, Time};
use crate::policy::{Direction, Lane, PerDirection, PerLane};

pub struct Slices {
    plans: MappedArray<intf::slice>,
    meters: MapHandle,
    /// As of the last sample, for the slices that have a lease.
    totals: BTreeMap<Slice, intf::slice_meters>,
}

impl Slices {
    pub(super) fn new(plans: MappedArray<intf::slice>, meters: MapHandle) -> Self {
        Self { plans, meters, totals: BTreeMap::new() }
    }

    /// `queue` is the delay in its own class, under HTB.
    pub fn publish(
        &self,
        slice: Slice,
        plan: PerDirection<&SlicePlan>,
        queue: Duration,
        now: Time,
    ) {
        let weight = |way| (plan[way].weight * f64::from(1 << limit::WEIGHT_SHIFT.0)) as u16;
        let least_multiple = |way| plan[way].least_multiple.min(u16::MAX.into()) as u16;
        let own = plan.egress;
        let written = intf::slice {
            lease_end_ns: (now + LEASE).nanos(),
            cost: cost(own.ceiling),
            measured_queue_ns: queue.as_nanos() as u64,
            weight: Direction::ALL.map(weight),
            least_multiple: Direction::ALL.map(least_multiple),
            lanes: Lane::ALL.map(|lane| own.lanes[lane].map_or(0, |to| to as u8 + 1)),
            path: own.path as u8,
            has_class: own.queue_share.is_some().into(),
            expects_bulk: own.expects_bulk.into(),
            ..Default::default()
        };
        // A word at a time, so that no program reads half of a number.
        let words = intf::bytes_of(&written).as_chunks().0;
        for (index, &word) in words.iter().enumerate().rev() {
            self.plans.write(slice.id(), index * size_of::<u64>(), u64::from_ne_bytes(word));
        }
    }

    /// What each has done since it was last asked about. The others lose their leases.
    pub fn sample(&mut self, wanted: &[Slice]) -> Result<Vec<(Slice, PerDirection<SliceSample>)>> {
        for gone in self.totals.keys().filter(|slice| !wanted.contains(slice)) {
            self.plans.write(gone.id(), std::mem::offset_of!(intf::slice, lease_end_ns), 0_u64);
        }
        self.totals.retain(|slice, _| wanted.contains(slice));
        let mut sample = |&slice: &Slice| {
            let now = self.read(slice)?;
            let then = self.totals.insert(slice, now).unwrap_or(now);
            let of = |way| between(&then.directions[way as usize], &now.directions[way as usize]);
            Ok((slice, PerDirection::from_fn(of)))
        };
        wanted.iter().map(&mut sample).collect()
    }

    fn read(&self, slice: Slice) -> Result<intf::slice_meters> {
        let copies =
            self.meters.lookup_percpu(&(slice.id() as u32).to_ne_bytes(), MapFlags::ANY)?;
        let mut sum = [0_u64; size_of::<intf::slice_meters>() / size_of::<u64>()];
        for copy in copies.context("a slice's meters are missing")? {
            for (total, &word) in sum.iter_mut().zip(copy.as_chunks().0) {
                *total = total.wrapping_add(u64::from_ne_bytes(word));
            }
        }
        from_bytes(sum.map(u64::to_ne_bytes).as_flattened()).context("the meters are too short")
    }
}

/// What the fabric has delivered is left as TCP's payload, for the sampler to add headers to.
fn between(then: &intf::slice_meter, now: &intf::slice_meter) -> SliceSample {
    let new = |field: &dyn Fn(&intf::slice_meter) -> u64| field(now).wrapping_sub(field(then));
    let acked = PerLane::from_fn(|lane| new(&|meter| meter.acked_bytes[lane as usize]));
    SliceSample {
        bytes: PerLane::from_fn(|lane| new(&|meter| meter.bytes[lane as usize])),
        written_bytes: acked.standard + acked.bulk,
        yielded: new(&|meter| meter.bulk_yields) > 0,
        queue: Duration::ZERO,
        fabric: FabricSample {
            delivered_bytes: acked.values().sum(),
            round_trips: new(&|meter| meter.round_trips),
            queue: Duration::from_nanos(new(&|meter| meter.fabric_queue_ns)),
            marks: new(&|meter| meter.signals),
            losses: 0,
        },
    }
}
