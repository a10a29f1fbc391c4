//! One direction of a link, with a job and bulk TCP flows, under the real controller and the
//! kernel's own arithmetic. Only the world around them is made up.
//!
//! A collective opens with a small notice, and then sends its bytes in rounds, each of which must
//! arrive before the next begins. So it pays for any queue several times, as a ring does. The other
//! direction carries as much and is not simulated, so a round is never quicker than the wire.
//!
//! The cost of a run depends on its time, and not on the link's rate: packets grow with the rate,
//! flows beyond the first few are bundled, and the calm middle of a long gap is skipped.

mod bulk;
mod classes;
mod job;
mod sender;
mod wire;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::control::{Burst, Controller, FabricSample, Sample, Time};
use crate::datapath::native::NativeShaper;
use crate::policy::{Direction, Rate};
use bulk::Flow;
use classes::Classes;
use job::Progress;
pub use job::{Beat, Job};
pub use wire::Link;
use wire::Wire;

const GSO_BYTES: u64 = 64_000;
/// On a faster link, packets are made this long.
const PACKET_TIME: Duration = Duration::from_micros(100);
/// The link settles in this time after a burst, and is measured for as long before a skip.
const CALM: Duration = Duration::from_millis(50);
/// Ends a run whatever it is given: about a second of work.
const MOST_EVENTS: u64 = 20_000_000;

#[derive(Clone, Copy, Debug)]
pub struct World {
    pub link: Link,
    pub job: Job,
    pub flows: usize,
    /// The most that bulk's source gives. `None`: it always has more.
    pub supply: Option<Rate>,
}

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub time: Duration,
    pub bulk_bytes: u64,
    pub vip_bytes: u64,
    /// How long the job waited for each.
    pub collectives: Vec<Duration>,
    /// The rest is what a recording would show.
    pub bursts: Vec<Burst>,
    pub fabric: FabricSample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Packet {
    flow: u16,
    bytes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    GapEnds,
    RoundBegins,
    RoundEnds,
    VipAnswered {
        bytes: u32,
        is_lost: bool,
    },
    /// It has been held back until now.
    BulkReleased(Packet),
    ClassesDue,
    BulkAnswered {
        packet: Packet,
        is_lost: bool,
    },
}

pub struct Simulator {
    pub controller: Controller,
    shaper: NativeShaper,
    /// Under `htb`, for what the node sends.
    classes: Option<Classes>,
    classes_due: Option<Time>,
    wire: Wire,
    world: World,
    progress: Progress,
    flows: Vec<Flow>,
    /// When bulk's source has its next bytes.
    supplied_at: Time,
    last_congestion: Time,
    /// The world's time. The controller's and the kernel's is ahead by what was skipped.
    now: Time,
    skipped: Duration,
    /// Since when the link has been calm, and bulk's bytes by then.
    calm: Option<(Time, u64)>,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    sample: Sample,
    /// Under `htb`, bulk's backlog at the last tick.
    measured_queue: Duration,
    score: Score,
}

impl Simulator {
    pub fn new(controller: Controller, world: World, now: Time, seed: u64) -> Self {
        let settings = controller.settings();
        let has_classes = settings.direction == Direction::Egress && !settings.commits_packets;
        Self {
            controller,
            shaper: NativeShaper::default(),
            classes: has_classes.then(Classes::default),
            classes_due: None,
            wire: Wire::new(world.link, seed),
            progress: Progress::new(&world),
            flows: Flow::all_of(&world),
            world,
            supplied_at: now,
            last_congestion: Time::default(),
            now,
            skipped: Duration::ZERO,
            calm: None,
            events: [Reverse((now, Event::Tick))].into(),
            sample: Sample::default(),
            measured_queue: Duration::ZERO,
            score: Score::default(),
        }
    }

    /// As the controller has it.
    pub fn clock(&self) -> Time {
        self.now + self.skipped
    }

    pub fn link_mut(&mut self) -> &mut Link {
        &mut self.wire.link
    }

    /// Runs until these collectives are done.
    pub fn play(&mut self, beats: &[Beat]) -> Score {
        self.schedule(beats.iter().copied());
        self.run_while(|this| !this.progress.is_done())
    }

    /// Runs for this long, with whatever has been scheduled.
    pub fn run(&mut self, time: Duration) -> Score {
        let end = self.clock() + time;
        self.run_while(|this| this.clock() < end)
    }

    fn run_while(&mut self, goes_on: impl Fn(&Self) -> bool) -> Score {
        let (began, mut left) = (self.clock(), MOST_EVENTS);
        while goes_on(self) && left > 0 {
            let Reverse((now, event)) = self.events.pop().expect("a tick is always due");
            (self.now, left) = (now, left - 1);
            match event {
                Event::Tick => self.tick(),
                Event::GapEnds => self.end_gap(),
                Event::RoundBegins => self.begin_round(),
                Event::RoundEnds => self.end_round(),
                Event::VipAnswered { bytes, is_lost } => self.vip_answered(bytes, is_lost),
                Event::BulkReleased(packet) => self.release(packet),
                Event::ClassesDue => {
                    self.classes_due.take_if(|due| *due <= now);
                    self.serve_classes();
                }
                Event::BulkAnswered { packet, is_lost } => self.bulk_answered(packet, is_lost),
            }
        }
        self.calm = None;
        Score { time: self.clock() - began, ..std::mem::take(&mut self.score) }
    }

    fn at(&mut self, time: Time, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    fn is_ingress(&self) -> bool {
        self.controller.settings().direction == Direction::Ingress
    }

    fn largest_packet(&self) -> u64 {
        self.world.link.rate.bytes_in(PACKET_TIME).clamp(GSO_BYTES, 1 << 28)
    }

    fn has_burst_since(&self, time: Time) -> bool {
        let quiet = self.controller.plan().burst_quiet;
        self.shaper.latest_burst().is_some_and(|burst| time + self.skipped <= burst.end + quiet)
    }

    fn tick(&mut self) {
        self.skip_calm();
        let mut sample = std::mem::take(&mut self.sample);
        (sample.now, sample.burst) = (self.clock(), self.shaper.latest_burst());
        let (bulk, plan) = (&mut sample.lanes.bulk, self.controller.plan());
        if let Some(classes) = &self.classes {
            let rate = plan.open_rate(&plan.lanes.bulk).unwrap_or(Rate::MAX);
            self.measured_queue = rate.time_for(classes.backlog_bytes);
            (bulk.queue, bulk.waiting) = (self.measured_queue, classes.backlog_bytes > 0);
        } else {
            bulk.waiting = !self.is_ingress() && self.shaper.booked_until() > sample.now;
        }
        self.score.fabric.add(&sample.fabric);

        let outcome = self.controller.step(&sample);
        self.score.bursts.extend(outcome.finished.map(|(burst, _)| burst));
        self.shaper.follow(&outcome.plan);
        self.at(self.now + outcome.next_tick, Event::Tick);
        self.serve_classes();
        (0..self.flows.len()).for_each(|flow| self.send_bulk(flow));
    }

    /// Moves the controller's clock to just before the next thing that happens, and credits bulk
    /// with what it would have had.
    fn skip_calm(&mut self) {
        let Some((gap_began, gap_ends)) = self.progress.gap else { return };
        let window = self.controller.plan().windows.first();
        let left = window.map_or(Duration::MAX, |next| next.start - self.clock());
        let skip = left.min(gap_ends - self.now).saturating_sub(CALM);
        if self.now - gap_began < CALM || skip.is_zero() {
            self.calm = None;
            return;
        }
        let (since, before) = *self.calm.get_or_insert((self.now, self.score.bulk_bytes));
        if self.now - since < CALM {
            return;
        }
        let bytes = Rate::of(self.score.bulk_bytes - before, self.now - since).bytes_in(skip);
        self.sample.lanes.bulk.sent_bytes += bytes;
        self.deliver_bulk(bytes);
        self.skipped += skip;
        self.flows.iter_mut().for_each(Flow::keep_base);
        self.begin_gap(self.now, gap_ends.before(skip));
    }
}
