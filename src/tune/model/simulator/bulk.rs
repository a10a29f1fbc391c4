//! Bulk's side of the simulation: what bpf/window.h and bpf/timing.h do to each flow.

use std::time::Duration;

use super::sender::{Sender, Timed};
use super::{Event, Packet, Simulator, World};
use crate::control::Time;
use crate::datapath::intf::{flight, round_trip};

const MOST_FLOWS: usize = 8;
/// How far a source with a pace of its own may fall behind, and then catch up.
const SUPPLY_BUFFER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Flow {
    sender: Sender,
    flight: flight,
    /// On the controller's clock.
    last_stamp: Time,
    has_lost: bool,
}

impl Flow {
    /// Each has the window at which TCP alone would have settled.
    pub fn all_of(&World { link, flows, .. }: &World) -> Vec<Self> {
        let count = flows.min(MOST_FLOWS);
        let flow = |index: usize| Self {
            sender: Sender::with_window(
                link.rate.bytes_in(link.buffer + link.base_rtt) / count as u64,
            ),
            flight: flight {
                least_multiple: u16::try_from((flows + index) / count).unwrap_or(u16::MAX),
                base_rtt_ns: link.base_rtt.as_nanos() as u32,
                ..Default::default()
            },
            ..Self::default()
        };
        (0..count).map(flow).collect()
    }

    /// Time is about to be skipped, and with it the probe in which the base would be seen again.
    pub fn keep_base(&mut self) {
        self.flight.epoch_rtt_ns = self.flight.base_rtt_ns;
    }
}

impl Simulator {
    pub(super) fn send_bulk(&mut self, index: usize) {
        while self.send_packet(index).is_some() {}
    }

    fn send_packet(&mut self, index: usize) -> Option<()> {
        let (clock, largest) = (self.clock(), self.largest_packet());
        let segment = u64::from(self.controller.settings().mtu);
        let Flow { sender, flight, last_stamp, .. } = &self.flows[index];
        let (in_flight, flight, last_stamp) = (sender.in_flight(), *flight, *last_stamp);
        // A flow that is bound for the siding first lets all that it has sent arrive.
        let awaits_siding = flight.congested != 0 && self.controller.plan().siding_rate.is_some();
        if self.supplied_at > self.now || (awaits_siding && in_flight > 0) {
            return None;
        }
        let allowed = self.shaper.allowed_flight(&flight, clock).map_or(u64::MAX, u64::from);
        let window = allowed.min((sender.window as u64).max(2 * segment));
        // Like TCP, it keeps a large window in two packets or more, and sends no crumbs.
        let least = 2 * segment * u64::from(flight.least_multiple);
        let full = (window / 2).max(least).min(largest.max(segment));
        let bytes = window.saturating_sub(in_flight).min(full) / segment * segment;
        if bytes == 0 || (in_flight > 0 && 2 * bytes < full) {
            return None;
        }
        let packet = Packet { flow: index as u16, bytes: bytes as u32 };

        let is_stamped = self.classes.is_none() && !self.is_ingress();
        let (placed, queue) = if is_stamped {
            let placed = self.shaper.send_bulk(clock, packet.bytes, last_stamp)?;
            (placed.departure, placed.queue)
        } else {
            (clock, self.measured_queue)
        };
        let is_last = in_flight == 0 && bytes <= 2 * least;
        let sided = (is_last && self.takes_siding(&flight, least))
            .then(|| self.shaper.enter_siding(clock, least as u32))
            .flatten();
        let departure = placed.max(sided.unwrap_or(clock));
        let wait = departure - clock;

        let held = if is_stamped { queue.min(wait) } else { queue };
        let flow = &mut self.flows[index];
        flow.flight.in_siding |= u8::from(sided.is_some());
        flow.last_stamp = departure;
        flow.sender.send(packet.bytes, self.now + wait.saturating_sub(held), held);
        self.sample.lanes.bulk.queue = queue;
        if let Some(supply) = self.world.supply {
            let from = self.supplied_at.max(self.now.before(SUPPLY_BUFFER));
            self.supplied_at = from + supply.time_for(bytes);
        }
        if wait.is_zero() {
            self.release(packet);
        } else {
            self.at(self.now + wait, Event::BulkReleased(packet));
        }
        Some(())
    }

    fn must_yield(&mut self) -> bool {
        // A flow that has never met a queue has a limit only then.
        self.shaper.allowed_flight(&flight::default(), self.clock()).is_some()
    }

    fn takes_siding(&mut self, flight: &flight, least_bytes: u64) -> bool {
        if !self.is_ingress() {
            return flight.congested != 0 || (flight.wary != 0 && self.must_yield());
        }
        let turn = self.controller.plan().siding_rate.map(|rate| rate.time_for(least_bytes));
        (flight.congested != 0 || self.must_yield()) && !self.is_ending(turn.unwrap_or_default())
    }

    /// Whether the burst in progress is as long as was expected, and over `within` this time.
    fn is_ending(&self, within: Duration) -> bool {
        let plan = self.controller.plan();
        let Some((burst, rate)) = self.shaper.latest_burst().zip(plan.link_rate) else {
            return false;
        };
        let expected = plan.expected_burst_bytes;
        let end = match expected.checked_sub(burst.bytes) {
            Some(rest @ 1..) => {
                (burst.end + rate.time_for(rest)).max(burst.start + plan.expected_burst_span)
            }
            _ => burst.end,
        };
        let has_overrun = burst.bytes >= expected + rate.bytes_in(plan.burst_quiet);
        expected > 0
            && !has_overrun
            && self.has_burst_since(self.now)
            && end <= self.clock() + within
    }

    pub(super) fn release(&mut self, packet: Packet) {
        match &mut self.classes {
            Some(classes) => {
                classes.enqueue(packet);
                self.serve_classes();
            }
            None => self.cross(packet),
        }
    }

    pub(super) fn serve_classes(&mut self) {
        while let Some(classes) = &mut self.classes {
            let plan = self.controller.plan();
            if let Some(packet) = classes.dequeue(self.now, plan) {
                self.cross(packet);
                continue;
            }
            let is_sooner = |turn: &Time| self.classes_due.is_none_or(|due| *turn < due);
            if let Some(turn) = classes.next_turn(plan).filter(is_sooner) {
                self.classes_due = Some(turn);
                self.at(turn, Event::ClassesDue);
            }
            return;
        }
    }

    fn cross(&mut self, packet: Packet) {
        self.sample.lanes.bulk.sent_bytes += u64::from(packet.bytes);
        let answer = self.wire.carry(self.now, packet.bytes);
        self.at(answer.at, Event::BulkAnswered { packet, is_lost: answer.is_lost });
    }

    pub(super) fn deliver_bulk(&mut self, bytes: u64) {
        self.score.bulk_bytes += bytes;
        self.sample.fabric.delivered_bytes += bytes;
    }

    pub(super) fn bulk_answered(&mut self, Packet { flow, bytes }: Packet, is_lost: bool) {
        let (index, segment) = (usize::from(flow), self.controller.settings().mtu);
        if is_lost {
            self.sample.fabric.losses += 1;
            (self.flows[index].has_lost, self.flows[index].flight.in_siding) = (true, 0);
        } else {
            self.deliver_bulk(bytes.into());
        }
        if let Some(timed) = self.flows[index].sender.hear(bytes, is_lost, segment) {
            self.end_round_trip(index, timed);
        }
        self.send_bulk(index);
    }

    fn end_round_trip(&mut self, index: usize, timed: Timed) {
        let clock = self.clock();
        let has_come_whole = self.is_ingress() && self.is_ending(Duration::ZERO);
        // HTB does not say how long a burst held a packet.
        let is_blind = self.classes.is_some() && self.has_burst_since(timed.since);
        let flow = &mut self.flows[index];
        let since_congestion = (self.now - self.last_congestion).min(Duration::from_secs(1));
        let trip = round_trip {
            now_ns: clock.nanos(),
            total_ns: (self.now - timed.since).as_nanos() as u64,
            held_ns: timed.held.as_nanos() as u64,
            held_is_exact: self.controller.settings().commits_packets.into(),
            delivered_bytes: (flow.sender.answered - timed.from_byte).min(1 << 30) as u32,
            signalled: std::mem::take(&mut flow.has_lost).into(),
            since_congestion_ns: since_congestion.as_nanos() as u32,
            ..Default::default()
        };
        let verdict = self.shaper.end_round_trip(&mut flow.flight, &trip);
        if has_come_whole && flow.flight.congested == 0 {
            flow.flight.wary = 0;
        }
        if verdict.met_congestion != 0 {
            self.last_congestion = self.now;
        }
        if verdict.tells_queue != 0 && !is_blind {
            self.sample.fabric.round_trips += 1;
            self.sample.fabric.queue += Duration::from_nanos(verdict.fabric_queue_ns);
        }
        self.sample.lanes.bulk.yielded |= verdict.yielded != 0;
    }
}
