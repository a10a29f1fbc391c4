//! Turns the kernel's running totals into what the controller is told at each tick.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::{LaneTotals, Orders, Programs, Totals};
use crate::control::context::{Detail, Slice, SlicePlan, SliceSample};
use crate::control::{FabricSample, LaneSample, Plan, Sample, Time};
use crate::host::qdisc::Stats;
use crate::policy::{Direction, Lane, PerDirection, PerLane, Rate};

/// Ethernet, IPv4 and TCP with timestamps, for each segment.
const HEADER_BYTES: u64 = 66;
const ETHERNET_BYTES: u64 = 14;

#[derive(Default)]
pub struct Sampler {
    pub mtu: u32,
    /// As of the last sample.
    pub totals: Totals,
    /// Under HTB, each egress lane's backlog as a delay.
    pub measured_queues: PerLane<Duration>,
    pub slice_queues: BTreeMap<Slice, Duration>,
    last_sent: PerLane<Time>,
    /// As HTB last gave them, and since we started. It may have been adopted, or made anew.
    classes: Option<(Time, PerLane<Stats>)>,
    by_classes: PerLane<LaneTotals>,
}

impl Sampler {
    /// `classes` are HTB's, where it shapes, and `plan` is the egress plan in force.
    pub fn sample(
        &mut self,
        programs: &Programs,
        mut totals: Totals,
        classes: Option<&PerLane<Stats>>,
        plan: &Plan,
        now: Time,
    ) -> PerDirection<Sample> {
        if let Some(classes) = classes {
            let (then, before) = self.classes.replace((now, *classes)).unwrap_or((now, *classes));
            for lane in Lane::ALL {
                let (sum, total) = (&mut self.by_classes[lane], &mut totals.lanes.egress[lane]);
                sum.bytes += classes[lane].sent_bytes.saturating_sub(before[lane].sent_bytes);
                sum.dropped += classes[lane].drops.saturating_sub(before[lane].drops);
                // The packets' waits add up to the queue's length over time.
                let waited = classes[lane].backlog_packets * (now - then).as_nanos() as u64;
                sum.delay_ns = sum.delay_ns.wrapping_add(waited);
                total.bytes = sum.bytes + total.unshaped_bytes;
                total.dropped += sum.dropped;
                total.delay_ns = sum.delay_ns;
            }
        }
        let earlier = std::mem::replace(&mut self.totals, totals);
        let new = totals.since(&earlier).lanes;
        let mut samples = PerDirection::from_fn(|way| Sample {
            now,
            burst: programs.schedules.latest_burst(way),
            lanes: PerLane::from_fn(|lane| LaneSample {
                sent_bytes: new[way][lane].bytes,
                yielded: new[way][lane].yields > 0,
                ..LaneSample::default()
            }),
            fabric: self.fabric(way, &new[way]),
        });

        let bursting = samples.egress.burst.is_some_and(|burst| burst.end > now);
        for lane in Lane::ALL {
            let (new, sample) = (&new.egress[lane], &mut samples.egress.lanes[lane]);
            if new.packets > 0 {
                self.last_sent[lane] = now;
            }
            if let Some(classes) = classes {
                self.measured_queues[lane] = backlog_delay(plan, lane, &classes[lane], bursting);
                sample.queue = self.measured_queues[lane];
                sample.waiting = classes[lane].backlog_bytes > 0;
            } else {
                // The link's clock does not say whose packets it holds, but a lane that has been
                // silent for longer than any packet may wait has none.
                let longest_wait = plan.max_hold + plan.lanes[lane].drop_after;
                sample.queue = Duration::from_nanos(new.queue_ns / new.packets.max(1));
                sample.waiting = now - self.last_sent[lane] < longest_wait
                    && programs.schedules.booked_until(lane) > now;
            }
        }
        samples
    }

    /// `backlogs` are those of the slices' own classes, and `plans` what is in force for them.
    pub fn detail(
        &mut self,
        programs: &mut Programs,
        slices: &[Slice],
        backlogs: &BTreeMap<Slice, u64>,
        plans: &Orders,
    ) -> Result<PerDirection<Detail>> {
        let queue = |(slice, plan): &(Slice, PerDirection<SlicePlan>)| {
            let rate =
                [plan.egress.ceiling, plans.link.egress.link_rate].into_iter().flatten().min();
            Some((*slice, rate.unwrap_or(Rate::MAX).time_for(*backlogs.get(slice)?)))
        };
        self.slice_queues = plans.slices.iter().filter_map(queue).collect();

        let samples = programs.slices.sample(slices)?;
        let complete = |way, (slice, both): &(Slice, PerDirection<SliceSample>)| {
            let mut sample: SliceSample = both[way];
            let delivered = &mut sample.fabric.delivered_bytes;
            if way == Direction::Egress {
                *delivered = self.with_headers(*delivered);
                sample.queue = self.slice_queues.get(slice).copied().unwrap_or_default();
            } else {
                *delivered = sample.bytes.values().sum();
            }
            (*slice, sample)
        };
        Ok(PerDirection::from_fn(|way| Detail {
            slices: samples.iter().map(|sample| complete(way, sample)).collect(),
            bursts: std::array::from_fn(|path| programs.schedules.latest_burst_on(path, way)),
            ..Detail::default()
        }))
    }

    fn with_headers(&self, payload_bytes: u64) -> u64 {
        let segment_bytes =
            (u64::from(self.mtu) + ETHERNET_BYTES).saturating_sub(HEADER_BYTES).max(1);
        payload_bytes + payload_bytes * HEADER_BYTES / segment_bytes
    }

    fn fabric(&self, direction: Direction, lanes: &PerLane<LaneTotals>) -> FabricSample {
        let sum = |field: fn(&LaneTotals) -> u64| lanes.values().map(field).sum::<u64>();
        FabricSample {
            delivered_bytes: match direction {
                Direction::Egress => self.with_headers(sum(|lane| lane.acked_bytes)),
                Direction::Ingress => sum(|lane| lane.bytes),
            },
            round_trips: sum(|lane| lane.round_trips),
            queue: Duration::from_nanos(sum(|lane| lane.fabric_queue_ns)),
            marks: sum(|lane| lane.fabric_marks),
            losses: sum(|lane| lane.losses),
        }
    }
}

fn backlog_delay(plan: &Plan, lane: Lane, class: &Stats, bursting: bool) -> Duration {
    let own = &plan.lanes[lane];
    let at_floor = bursting && lane != Lane::Vip && own.guarantee > Rate::ZERO;
    let rate = if at_floor { Some(own.guarantee) } else { plan.open_rate(own) };
    rate.unwrap_or(Rate::MAX).time_for(class.backlog_bytes)
}
