//! The programs, loaded but attached to nothing.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use viplane::control::{Controller, Plan, Sample, Settings, Time};
use viplane::datapath::{
    Flow, Hook, LoadOptions, Programs, RuleMaps, ShaperKind, Skb, Slices, Tables, Totals, test_run,
};
use viplane::host::monotonic_nanos;
use viplane::policy::{
    Classifier, Config, Direction, Editions, Lane, PerDirection, PerLane, Placement, Rate,
};
use viplane::report::Verdict;

use crate::frame::Frame;

pub const TC_NEXT: i32 = -1;
pub const TC_DROP: i32 = 2;
pub const XDP_PASS: i32 = 2;
pub const HOOKS: [Hook; 3] = [Hook::Egress, Hook::Ingress, Hook::Xdp];
pub const LINK: Rate = Rate::mbit(1000);
pub const MS: Duration = Duration::from_millis(1);

/// A multiple of the epoch of flight.h, and longer than anything is remembered.
const BETWEEN_TESTS_NS: u64 = 1 << 42;

/// An emulator takes seconds to verify the programs, so a test that is done hands them on.
static SPARE: Mutex<Vec<(Loaded, Time)>> = Mutex::new(Vec::new());

pub struct Loaded {
    pub programs: Programs,
    pub tables: Tables,
    rules: RuleMaps,
    shaper: ShaperKind,
    manual_clock: bool,
}

pub struct Rig {
    loaded: Option<Loaded>,
    /// Published again whenever the clock moves, as the daemon would.
    pub plans: PerDirection<Plan>,
    pub now: Time,
    pub editions: Editions,
    counted_before: Totals,
}

impl Loaded {
    fn new(shaper: ShaperKind, manual_clock: bool) -> Self {
        let options = LoadOptions {
            with_xdp: true,
            negotiates_ecn: true,
            manual_clock,
            ..LoadOptions::unattached(shaper)
        };
        let (programs, tables) = Programs::load(&options, None).expect("these tests need root");
        Self { rules: tables.rules().unwrap(), programs, tables, shaper, manual_clock }
    }
}

impl std::ops::Deref for Rig {
    type Target = Loaded;

    fn deref(&self) -> &Loaded {
        self.loaded.as_ref().unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let loaded = self.loaded.take().filter(|loaded| loaded.manual_clock);
        SPARE.lock().unwrap().extend(loaded.map(|loaded| (loaded, self.now)));
    }
}

pub struct Sent {
    pub verdict: i32,
    pub frame: Vec<u8>,
    pub skb: Skb,
    /// From now to the stamp.
    pub delay: Duration,
}

impl Rig {
    pub fn new(shaper: ShaperKind, config: &str) -> Self {
        let spare = SPARE.lock().unwrap().extract_if(.., |spare| spare.0.shaper == shaper).next();
        let (loaded, used_until) =
            spare.unwrap_or_else(|| (Loaded::new(shaper, true), Time::default()));
        let round = used_until.nanos() / BETWEEN_TESTS_NS + 2;
        let now = Time::from_nanos(round * BETWEEN_TESTS_NS + 100_000_000_000);
        loaded.tables.flows().unwrap().sweep(now, drop).unwrap();
        let ring = loaded.tables.events().unwrap();
        while !ring.poll(Duration::ZERO).unwrap().is_empty() {}
        Self::with(loaded, now, config)
    }

    /// For timing the programs as they ship. Their lease lasts only if `catch_up` is called.
    #[allow(dead_code, reason = "a benchmark uses it")]
    pub fn on_real_clock(shaper: ShaperKind, config: &str) -> Self {
        Self::with(Loaded::new(shaper, false), Time::from_nanos(monotonic_nanos()), config)
    }

    #[allow(dead_code, reason = "a benchmark uses it")]
    pub fn catch_up(&mut self) {
        self.advance(Time::from_nanos(monotonic_nanos()) - self.now);
    }

    fn with(loaded: Loaded, now: Time, config: &str) -> Self {
        let mut rig = Self {
            counted_before: loaded.programs.totals().unwrap(),
            loaded: Some(loaded),
            plans: PerDirection::default(),
            now,
            editions: Editions::new(0, Default::default()),
        };
        rig.configure(config);
        rig
    }

    /// The link is `LINK` unless the config says otherwise.
    pub fn configure(&mut self, config: &str) {
        let config = Config::parse(Path::new("test.toml"), config).unwrap();
        let rules = &mut self.loaded.as_mut().unwrap().rules;
        self.editions.add(rules.next_generation(), config.classifier.clone().into());
        rules.install(&config.classifier).unwrap();
        let link_rate = config.link_rate.or(Some(LINK));
        let mut controllers = PerDirection::from_fn(|direction| {
            let Config { lanes, tunables, .. } = config;
            Controller::new(Settings {
                direction,
                link_rate,
                mtu: 1500,
                commits_packets: true,
                lanes,
                tunables,
            })
        });
        let fallback = PerDirection::from_fn(|way| controllers[way].fallback());
        self.programs.schedules.set_fallback(&fallback, link_rate);
        let sample = Sample { now: self.now, ..Sample::default() };
        self.plans = PerDirection::from_fn(|way| Plan {
            seen_burst_start: self
                .programs
                .schedules
                .latest_burst(way)
                .map(|burst| burst.start)
                .unwrap_or_default(),
            ..controllers[way].step(&sample).plan
        });
        self.advance(Duration::ZERO);
    }

    pub fn slices(&mut self) -> &mut Slices {
        &mut self.loaded.as_mut().unwrap().programs.slices
    }

    pub fn place(&mut self, placement: Placement) {
        let classifier = Classifier { placement, ..self.editions.latest().1.clone() };
        let rules = &mut self.loaded.as_mut().unwrap().rules;
        self.editions.add(rules.next_generation(), classifier.clone().into());
        rules.install(&classifier).unwrap();
    }

    pub fn advance(&mut self, span: Duration) {
        self.advance_with_no_daemon(span);
        self.programs.schedules.publish(&self.plans, self.now, 0, &PerLane::default());
    }

    pub fn advance_with_no_daemon(&mut self, span: Duration) {
        self.now = self.now + span;
        self.programs.set_clock(self.now);
    }

    pub fn run(&self, hook: Hook, frame: &[u8], mut skb: Skb) -> Sent {
        let context = (hook != Hook::Xdp).then_some(&mut skb);
        let ran = test_run(self.programs.fd(hook).unwrap(), frame, context).unwrap();
        let delay = Time::from_nanos(skb.tstamp) - self.now;
        Sent { verdict: ran.verdict, frame: ran.frame, skb, delay }
    }

    pub fn send(&self, frame: &Frame) -> Sent {
        self.run(Hook::Egress, &frame.bytes(), Skb::default())
    }

    /// As a GSO packet that takes this much of the link.
    pub fn send_sized(&self, frame: &Frame, wire_len: u32) -> Sent {
        self.run(Hook::Egress, &frame.bytes(), Skb { wire_len, ..Default::default() })
    }

    pub fn receive(&self, frame: &Frame) -> Sent {
        self.run(Hook::Ingress, &frame.bytes(), Skb::default())
    }

    pub fn totals(&self) -> Totals {
        self.programs.totals().unwrap().since(&self.counted_before)
    }

    /// The flow with this port at the node's end.
    pub fn flow(&self, port: u16) -> Flow {
        self.tables.flows().unwrap().select(|flow| flow.id().local.port() == port).unwrap()[0]
    }

    pub fn verdict(&self, port: u16) -> Verdict {
        let flow = self.flow(port);
        Verdict::of(&flow, &self.editions, self.tables.flows().unwrap().server_name(&flow))
    }

    /// The lane of the last of them.
    pub fn lane_after(&self, hook: Hook, outward: &[Frame]) -> Lane {
        outward.iter().map(|frame| self.lane_at(hook, frame)).fold(Lane::Standard, |_, lane| lane)
    }

    /// The lane that counts it. `outward` is turned round for the hooks that receive.
    pub fn lane_at(&self, hook: Hook, outward: &Frame) -> Lane {
        let (way, frame) = match hook {
            Hook::Egress => (Direction::Egress, outward.clone()),
            _ => (Direction::Ingress, outward.reversed()),
        };
        let before = self.totals().lanes[way];
        self.run(hook, &frame.bytes(), Skb::default());
        let after = self.totals().lanes[way];
        Lane::ALL.into_iter().find(|&lane| after[lane].packets > before[lane].packets).unwrap()
    }
}
