//! A FIFO link that never drops, a job and bulk TCP flows, under the real controller and the kernel's
//! own arithmetic. Senders are limited by their windows alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use viplane::control::{Controller, Sample, Settings, Time};
use viplane::datapath::intf::{flight, round_trip};
use viplane::datapath::native::NativeShaper;
use viplane::policy::{Direction, Lanes, Rate, Tunables};

const MSS: u32 = 1500;
const GSO_BYTES: u32 = 64_000;
const VIP_WINDOW: u32 = 512_000;
const OPEN_WINDOW: u32 = 128_000;
const BASE_RTT: Duration = Duration::from_micros(30);

pub fn settings(link_rate: Option<Rate>, lanes: Lanes) -> Settings {
    Settings {
        direction: Direction::Egress,
        link_rate,
        mtu: MSS,
        commits_packets: true,
        lanes,
        tunables: Tunables::default(),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub gap: Duration,
    pub jitter: f64,
    pub bytes: u64,
    /// Otherwise it is a neighbour's, and shows only as a queue.
    pub is_local: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    BurstBegins,
    VipAcked(u32),
    BulkLeaves(usize, u32),
    BulkAcked(usize, u32),
}

#[derive(Default)]
struct Flow {
    flight: flight,
    sent: u64,
    acked: u64,
    last_stamp: Time,
    /// Since when, the part that was our own queue, and the bytes sent and acknowledged then.
    timed: Option<(Time, Duration, u64, u64)>,
}

#[derive(Debug, Default)]
pub struct Score {
    pub bulk: Rate,
    pub link_use: f64,
    pub bursts: Vec<Duration>,
}

pub struct Simulator {
    pub controller: Controller,
    pub rate: Rate,
    pub job: Option<Job>,
    shaper: NativeShaper,
    pub now: Time,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    link_free: Time,
    last_congestion: Time,
    flows: Vec<Flow>,
    /// When it began, and the bytes unsent and unacknowledged.
    burst: (Time, u64, u32),
    sample: Sample,
    random: fastrand::Rng,
    bulk_bytes: u64,
    all_bytes: u64,
    bursts: Vec<Duration>,
}

impl Simulator {
    pub fn new(
        controller: Controller,
        rate: Rate,
        job: Option<Job>,
        flows: usize,
        now: Time,
    ) -> Self {
        let first_burst = now + Duration::from_millis(50);
        Self {
            controller,
            rate,
            job,
            shaper: NativeShaper::default(),
            now,
            events: [(now, Event::Tick), (first_burst, Event::BurstBegins)].map(Reverse).into(),
            link_free: now,
            last_congestion: Time::default(),
            flows: (0..flows).map(|_| Flow::default()).collect(),
            burst: Default::default(),
            sample: Sample::default(),
            random: fastrand::Rng::with_seed(1),
            bulk_bytes: 0,
            all_bytes: 0,
            bursts: Vec::new(),
        }
    }

    pub fn run(&mut self, seconds: f64) -> Score {
        let span = Duration::from_secs_f64(seconds);
        let end = self.now + span;
        (self.bulk_bytes, self.all_bytes) = (0, 0);
        while self.now < end {
            let Reverse((now, event)) = self.events.pop().expect("a tick is always due");
            self.now = now;
            self.handle(event);
        }
        self.bursts.sort();
        Score {
            bulk: Rate::of(self.bulk_bytes, span),
            link_use: Rate::of(self.all_bytes, span).share_of(self.rate),
            bursts: std::mem::take(&mut self.bursts),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => self.tick(),
            Event::BurstBegins => {
                self.burst = (self.now, self.job.map_or(0, |job| job.bytes), 0);
                self.send_vip();
            }
            Event::VipAcked(bytes) => self.vip_acked(bytes),
            Event::BulkLeaves(flow, bytes) => self.cross_link(bytes, Event::BulkAcked(flow, bytes)),
            Event::BulkAcked(flow, bytes) => self.bulk_acked(flow, bytes),
        }
    }

    fn tick(&mut self) {
        let mut sample = std::mem::take(&mut self.sample);
        (sample.now, sample.burst) = (self.now, self.shaper.latest_burst());
        sample.lanes.bulk.waiting = self.shaper.booked_until() > self.now;
        let outcome = self.controller.step(&sample);
        self.shaper.follow(&outcome.plan);
        self.events.push(Reverse((self.now + outcome.next_tick, Event::Tick)));
        (0..self.flows.len()).for_each(|flow| self.send_bulk(flow));
    }

    fn cross_link(&mut self, bytes: u32, acked: Event) {
        self.link_free = self.link_free.max(self.now) + self.rate.time_for(bytes.into());
        self.events.push(Reverse((self.link_free + BASE_RTT, acked)));
    }

    fn send_vip(&mut self) {
        while self.burst.1 > 0 && self.burst.2 < VIP_WINDOW {
            let bytes = self.burst.1.min(GSO_BYTES.into()) as u32;
            self.burst = (self.burst.0, self.burst.1 - u64::from(bytes), self.burst.2 + bytes);
            if self.job.is_some_and(|job| job.is_local) {
                self.shaper.send_vip(self.now, bytes);
            }
            self.cross_link(bytes, Event::VipAcked(bytes));
        }
    }

    fn vip_acked(&mut self, bytes: u32) {
        self.burst.2 -= bytes;
        self.all_bytes += u64::from(bytes);
        let Some(job) = self.job else { return };
        if job.is_local {
            self.sample.fabric.delivered_bytes += u64::from(bytes);
        }
        self.send_vip();
        if self.burst.2 == 0 {
            self.bursts.push(self.now - self.burst.0);
            let gap = job.gap.mul_f64(1.0 + job.jitter * (2.0 * self.random.f64() - 1.0));
            self.events.push(Reverse((self.now + gap, Event::BurstBegins)));
        }
    }

    fn send_bulk(&mut self, index: usize) {
        let (now, flow) = (self.now, &mut self.flows[index]);
        loop {
            let window = self.shaper.allowed_flight(&flow.flight, now).unwrap_or(OPEN_WINDOW);
            let unacked = (flow.sent - flow.acked) as u32;
            // Like TCP, it keeps a large window in two packets or more.
            let largest = (window / 2).clamp(2 * MSS, GSO_BYTES);
            let bytes =
                window.min(OPEN_WINDOW * 8).saturating_sub(unacked).min(largest) / MSS * MSS;
            if bytes == 0 {
                return;
            }
            let Some(placed) = self.shaper.send_bulk(now, bytes, flow.last_stamp) else { return };
            let congested = flow.flight.congested != 0 && unacked == 0;
            let sided = congested.then(|| self.shaper.enter_siding(now, bytes)).flatten();
            flow.flight.in_siding |= u8::from(sided.is_some());
            flow.last_stamp = placed.departure.max(sided.unwrap_or(now));
            flow.sent += u64::from(bytes);

            let held = placed.queue.min(flow.last_stamp - now);
            let since = now + (flow.last_stamp - now - held);
            flow.timed.get_or_insert((since, held, flow.sent, flow.acked));
            self.sample.lanes.bulk.sent_bytes += u64::from(bytes);
            self.sample.lanes.bulk.queue = placed.queue;
            self.events.push(Reverse((flow.last_stamp, Event::BulkLeaves(index, bytes))));
        }
    }

    fn bulk_acked(&mut self, index: usize, bytes: u32) {
        let flow = &mut self.flows[index];
        let fabric = &mut self.sample.fabric;
        for total in [
            &mut flow.acked,
            &mut self.bulk_bytes,
            &mut self.all_bytes,
            &mut fabric.delivered_bytes,
        ] {
            *total += u64::from(bytes);
        }
        if let Some((since, held, _, acked)) = flow.timed.take_if(|timed| timed.2 <= flow.acked) {
            let trip = round_trip {
                now_ns: self.now.nanos(),
                total_ns: (self.now - since).as_nanos() as u64,
                held_ns: held.as_nanos() as u64,
                held_is_exact: 1,
                since_congestion_ns: (self.now - self.last_congestion)
                    .min(Duration::from_secs(1))
                    .as_nanos() as u32,
                delivered_bytes: (flow.acked - acked) as u32,
                ..Default::default()
            };
            let verdict = self.shaper.end_round_trip(&mut flow.flight, &trip);
            if verdict.met_congestion != 0 {
                self.last_congestion = self.now;
            }
            fabric.round_trips += u64::from(verdict.tells_queue);
            fabric.queue += Duration::from_nanos(verdict.fabric_queue_ns);
            self.sample.lanes.bulk.yielded |= verdict.yielded != 0;
        }
        self.send_bulk(index);
    }
}
