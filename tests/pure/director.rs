//! What the controller makes of the topology, the policies and the hints.

use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use viplane::control::context::{
    Detail, Directed, Director, Layout, Situation, Slice, SlicePlan, SliceSample, Source,
};
use viplane::control::{Burst, Plan, Reason, Sample, Settings, Time};
use viplane::policy::{Config, Direction, Lane, Lanes, PerLane, Rate};

use crate::hints::{SECOND, START, said};
use crate::simulator::settings;

const LINK: Rate = Rate::mbit(1000);
const UPLINK: Rate = Rate::mbit(250);
const TICK: Duration = Duration::from_millis(2);

/// Tiers 0 and 1, with a thin uplink between them. Slices send what they are told to.
struct Node {
    director: Director,
    situation: Situation,
    now: Time,
    sending: Vec<(Slice, Lane, Rate)>,
    burst: Option<Burst>,
    rdma: Rate,
}

fn slice(job: u8, tier: u8) -> Slice {
    Slice { job, tier }
}

impl Node {
    fn new(config: &str) -> Self {
        let policies = Config::parse(Path::new("test.toml"), config).unwrap().policies;
        let mut situation = Situation::default();
        situation.layout = Layout { farthest_tier: 1, uplinks: [(1, UPLINK)].into(), policies };
        let director = Director::new(settings(Some(LINK), Lanes::default()));
        Self { director, situation, now: START, sending: Vec::new(), burst: None, rdma: Rate::ZERO }
    }

    fn hint(&mut self, uid: u32, job: &str, hint: Value) {
        self.situation.hear(&said(uid, job, hint, self.now), self.now, None).unwrap();
    }

    fn tick(&mut self) -> Directed {
        self.now = self.now + TICK;
        let sample = |slice: Slice| {
            let sent =
                |lane| self.sending.iter().find(|sender| (sender.0, sender.1) == (slice, lane));
            let bytes =
                PerLane::from_fn(|lane| sent(lane).map_or(0, |sender| sender.2.bytes_in(TICK)));
            (
                slice,
                SliceSample {
                    bytes,
                    written_bytes: bytes.bulk,
                    yielded: bytes.bulk > 0,
                    ..Default::default()
                },
            )
        };
        let slices: Vec<_> = self.situation.slices().into_iter().map(sample).collect();
        let mut link = Sample { now: self.now, ..Sample::default() };
        link.lanes.bulk.sent_bytes = slices.iter().map(|(_, sample)| sample.bytes.bulk).sum();
        if slices.iter().any(|(_, sample)| sample.bytes.vip > 0) {
            let live = self.burst.filter(|burst| self.now - burst.end <= TICK);
            self.burst = Some(Burst {
                start: live.map_or(self.now, |live| live.start),
                end: self.now,
                bytes: 1,
            });
        }
        link.burst = self.burst;
        let crosses = self.sending.iter().any(|sender| sender.0.tier == 1 && sender.1 == Lane::Vip);
        let bursts = [self.burst, self.burst.filter(|_| crosses), None, None];
        self.step(&link, &Detail { slices, bursts, rdma: self.rdma })
    }

    fn step(&mut self, link: &Sample, detail: &Detail) -> Directed {
        let (directed, mut progress) =
            (self.director.step(link, detail, &self.situation), Default::default());
        self.director.note_progress(&directed, detail, &mut progress);
        self.situation.advance(self.now, &progress);
        directed
    }

    fn run(&mut self, milliseconds: u32) -> Directed {
        (1..milliseconds / 2).for_each(|_| drop(self.tick()));
        self.tick()
    }

    /// One burst, so that there is a job to protect.
    fn warm_up(&mut self, job: u8) {
        self.sending.push((slice(job, 0), Lane::Vip, LINK));
        self.run(20);
        self.sending.pop();
        self.run(10);
    }
}

fn plan_of(directed: &Directed, slice: Slice) -> SlicePlan {
    directed.slices.iter().find(|planned| planned.0 == slice).unwrap().1
}

fn link_plan(directed: &Directed) -> &Plan {
    &directed.paths[0].outcome.plan
}

fn causes(directed: &Directed) -> Vec<(Reason, Source)> {
    directed.paths.iter().map(|path| (path.outcome.decision.reason, path.context.source)).collect()
}

#[test]
fn a_burst_holds_only_the_paths_that_it_fills() {
    let mut node = Node::new("");
    node.sending = vec![
        (slice(0, 0), Lane::Bulk, UPLINK),
        (slice(0, 1), Lane::Bulk, UPLINK),
        (slice(0, 1), Lane::Vip, UPLINK),
    ];
    let directed = node.run(50);
    assert_eq!(
        causes(&directed),
        [(Reason::OtherPath, Source::Topology), (Reason::Burst, Source::Traffic)]
    );
    assert_eq!(link_plan(&directed).max_hold, Duration::ZERO);
    assert_eq!(directed.paths[1].outcome.plan.link_rate, Some(UPLINK.scaled(0.99)));
    assert_eq!([0, 1].map(|tier| plan_of(&directed, slice(0, tier)).path), [0, 1]);

    // The job now also fills the node's own link, inside the rack.
    node.sending.push((slice(0, 0), Lane::Vip, LINK));
    assert_eq!(causes(&node.run(100))[0], (Reason::Burst, Source::Traffic));
}

#[test]
fn an_uplink_that_is_no_thinner_than_the_link_is_no_path() {
    let mut node = Node::new("");
    node.situation.layout.uplinks = [(1, LINK.scaled(4.0))].into();
    assert_eq!(node.tick().paths.len(), 1);
}

#[test]
fn policies_follow_the_phase_the_tier_and_only_names_that_root_gave() {
    let mut node = Node::new(
        "[[policy]]\nname = 'far'\nphase = 'loading'\ntier = 1\nceiling = '10%'
         [[policy]]\njob = 'prod-*'\nlane = 'standard'\nweight = 5",
    );
    node.hint(0, "prod-1", json!({ "kind": "start", "user": 1 }));
    node.hint(2, "prod-2", json!({ "kind": "phase", "phase": "loading" }));
    node.sending = vec![(slice(2, 1), Lane::Bulk, UPLINK)];
    let directed = node.run(200);
    let treated = |job, tier| {
        let plan = plan_of(&directed, slice(job, tier));
        (plan.ceiling, plan.lanes.bulk)
    };
    assert_eq!([treated(1, 1), treated(2, 0)], [(None, Some(Lane::Standard)), (None, None)]);
    assert_eq!(treated(2, 1), (Some(Rate::mbit(100)), None));
    assert_eq!([1, 2].map(|slot| node.situation.weight_of(slot)), [5, 1]);
    assert_eq!(
        json!(directed.decisions[0].1.contexts),
        json!([{ "source": "policy", "job": "prod-2", "phase": "loading", "policy": "far", "tier": null }])
    );

    node.hint(2, "prod-2", json!({ "kind": "phase", "phase": "compute" }));
    assert_eq!(plan_of(&node.tick(), slice(2, 1)).ceiling, None);
}

#[test]
fn jobs_under_one_ceiling_split_it_by_weight() {
    let mut node = Node::new("[[policy]]\ntier = 0\nceiling = '400mbit'");
    node.hint(0, "a", json!({ "kind": "start", "user": 1, "weight": 3 }));
    node.hint(0, "b", json!({ "kind": "start", "user": 2 }));
    let mut ceilings_at = |rates: [u64; 2]| {
        node.sending = [1, 2]
            .into_iter()
            .zip(rates)
            .map(|(job, mbit)| (slice(job, 0), Lane::Bulk, Rate::mbit(mbit)))
            .collect();
        let directed = node.run(3000);
        [1, 2].map(|job| {
            (plan_of(&directed, slice(job, 0)).ceiling.unwrap().bps() + 500_000) / 1_000_000
        })
    };
    assert_eq!(ceilings_at([300, 100]), [300, 100]);
    assert_eq!(ceilings_at([40, 300]), [60, 340]);
}

#[test]
fn a_deadline_takes_from_bursts_only_what_the_gaps_do_not_give() {
    let mut node = Node::new("");
    node.hint(0, "a", json!({ "kind": "checkpoint", "bytes": "600MB", "deadline": "10s" }));
    node.sending = vec![(slice(0, 0), Lane::Bulk, LINK)];
    node.run(500);
    node.sending = vec![(slice(0, 0), Lane::Bulk, Rate::mbit(10)), (slice(0, 0), Lane::Vip, LINK)];
    assert_eq!(causes(&node.run(100))[0], (Reason::Burst, Source::Traffic));

    let directed = node.run(400);
    let PerLane { vip, bulk, .. } = link_plan(&directed).lanes;
    assert_eq!(causes(&directed)[0], (Reason::Floor, Source::Deadline));
    assert!(bulk.guarantee > Rate::mbit(500) && bulk.guarantee.plus(vip.ceiling.unwrap()) <= LINK);
}

#[test]
fn an_urgent_checkpoint_takes_no_more_than_its_jobs_share() {
    let mut node = Node::new("");
    node.hint(1, "a", json!({ "kind": "urgent" }));
    node.sending = vec![
        (slice(1, 0), Lane::Bulk, UPLINK),
        (slice(0, 0), Lane::Bulk, UPLINK),
        (slice(0, 0), Lane::Vip, LINK),
    ];
    let directed = node.run(100);
    assert_eq!(causes(&directed)[0], (Reason::Floor, Source::Urgent));
    assert!(link_plan(&directed).lanes.bulk.guarantee > LINK.scaled(0.9));
    assert_eq!(
        [0, 1].map(|job| plan_of(&directed, slice(job, 0)).ceiling),
        [Some(LINK.scaled(0.05)), None]
    );

    node.hint(0, "b", json!({ "kind": "start", "user": 2, "weight": 3 }));
    assert_eq!(link_plan(&node.tick()).lanes.bulk.guarantee, Rate::mbit(230));
    node.hint(1, "a", json!({ "kind": "done" }));
    assert_eq!(link_plan(&node.tick()).lanes.vip.ceiling, None);
}

#[test]
fn bursts_give_up_nothing_that_a_ceiling_or_an_uplink_keeps_from_a_checkpoint() {
    for (config, tier, claimed) in
        [("[[policy]]\nceiling = '10%'", 0, LINK.scaled(0.1)), ("", 1, UPLINK)]
    {
        let mut node = Node::new(config);
        node.hint(0, "a", json!({ "kind": "urgent" }));
        node.hint(1, "made up", json!({ "kind": "start" }));
        node.sending = vec![(slice(0, tier), Lane::Bulk, claimed), (slice(0, 0), Lane::Vip, LINK)];
        assert_eq!(
            link_plan(&node.run(200)).lanes.vip.ceiling,
            Some(LINK.scaled(0.99).less(claimed))
        );
    }
}

#[test]
fn an_announced_burst_clears_the_link_until_the_job_has_cried_wolf() {
    let mut node = Node::new("");
    node.sending = vec![(slice(0, 0), Lane::Bulk, LINK)];
    let is_believed = |node: &mut Node| {
        node.hint(1, "a", json!({ "kind": "burst", "bytes": "2.5MB", "due_in": "40ms" }));
        let due = node.now + SECOND / 25;
        let Some(window) = link_plan(&node.tick()).windows.first().copied() else { return false };
        assert_eq!((window.start, window.end), (due, due + SECOND / 50));
        assert_eq!(causes(&node.run(40))[0], (Reason::Forecast, Source::Hint));
        true
    };
    assert!(!is_believed(&mut node));
    node.warm_up(1);
    assert_eq!([(); 4].map(|()| is_believed(&mut node)), [true, true, true, false]);
    node.warm_up(1);
    assert!(is_believed(&mut node));

    node.hint(1, "a", json!({ "kind": "burst", "bytes": "1TB", "due_in": "7d" }));
    assert!(link_plan(&node.tick()).expected_burst_bytes < 1000);
}

#[test]
fn no_burst_is_forecast_while_the_job_says_that_it_takes_no_steps() {
    let mut node = Node::new("");
    node.sending = vec![(slice(0, 0), Lane::Bulk, LINK)];
    let mut sample = Sample::default();
    (sample.lanes.bulk.sent_bytes, sample.lanes.bulk.queue) = (250_000, TICK);
    let mut windows_in = |phase| {
        node.hint(0, "a", json!({ "kind": "phase", "phase": phase }));
        let tick = |number: u32| {
            node.now = node.now + TICK;
            if number.is_multiple_of(50) {
                sample.burst =
                    Some(Burst { start: node.now, end: node.now + 10 * TICK, bytes: 2_500_000 });
            }
            sample.now = node.now;
            link_plan(&node.step(&sample, &Detail::default())).windows.len()
        };
        (0..1000).map(tick).fold(0, |_, last| last)
    };
    assert_eq!(["compute", "evaluation", "loading", "compute"].map(&mut windows_in), [4, 0, 0, 4]);
}

#[test]
fn reports_of_a_switch_brake_the_tiers_beyond_it_down_to_the_floor() {
    let mut node = Node::new("");
    node.sending = [0, 1].map(|tier| (slice(0, tier), Lane::Bulk, Rate::mbit(200))).into();
    node.run(200);
    let mut after = |buffer: f64| {
        node.hint(0, "", json!({ "kind": "congestion", "tier": 1, "buffer": buffer }));
        let directed = node.run(100);
        assert_eq!(plan_of(&directed, slice(0, 0)).ceiling, None);
        plan_of(&directed, slice(0, 1)).ceiling.map(|rate| (rate.bps() + 400_000) / 1_000_000)
    };
    assert_eq!(
        [0.05, 1.0, 0.55, 1.0, 1.0, 0.0].map(&mut after),
        [None, Some(100), Some(75), Some(50), Some(50), Some(62)]
    );
    assert_eq!(plan_of(&node.run(15_000), slice(0, 1)).ceiling, None);
}

#[test]
fn bulk_leaves_rdma_room_to_grow_and_keeps_its_floor() {
    let mut node = Node::new("");
    node.sending = vec![(slice(0, 0), Lane::Bulk, UPLINK)];
    let mut beside = |mbit| {
        node.rdma = Rate::mbit(mbit);
        let directed = node.tick();
        (link_plan(&directed).link_rate.unwrap().bps() / 100_000_000, causes(&directed)[0].1)
    };
    assert_eq!(
        [5, 160, 900, 0].map(&mut beside),
        [(10, Source::Traffic), (6, Source::Rdma), (1, Source::Rdma), (10, Source::Traffic)]
    );

    node.director = Director::new(Settings {
        direction: Direction::Ingress,
        ..settings(Some(LINK), Lanes::default())
    });
    node.rdma = LINK;
    assert_eq!(link_plan(&node.tick()).windows[0].start, node.now);
}

fn hints() -> impl Strategy<Value = Value> {
    let (bytes, time) = (1..u64::MAX >> 1, (0..20_000_u32).prop_map(|ms| format!("{ms}ms")));
    let sized = (bytes, 0..63_u32).prop_map(|(bytes, shift)| (bytes >> shift).max(1));
    (0..8_usize, sized, time, 0.0..=1.0, 1..=100_u8).prop_map(
        |(kind, bytes, time, share, weight)| {
            [
            json!({ "kind": "start", "user": weight % 3, "weight": weight }),
            json!({ "kind": "end" }),
            json!({ "kind": "phase", "phase": if share < 0.5 { "collective" } else { "loading" } }),
            json!({ "kind": "burst", "bytes": bytes, "due_in": time }),
            json!({ "kind": "checkpoint", "bytes": bytes, "deadline": time }),
            json!({ "kind": "urgent", "bytes": bytes }),
            json!({ "kind": "done" }),
            json!({ "kind": "congestion", "tier": weight % 2, "ecn": share }),
        ][kind]
            .clone()
        },
    )
}

proptest! {
    #![proptest_config(crate::cases(48))]

    #[test]
    fn no_hints_break_the_bounds_or_outlast_their_lifetimes(
        turns in prop::collection::vec((hints(), 0..3_u32, 0..3_u8, 0..2_u8, 0..40_u32, any::<bool>()), 1..60),
    ) {
        let mut node = Node::new("[[policy]]\nphase = 'loading'\nfloor = '80%'\n[[policy]]\ntier = 1\nceiling = '1%'");
        for (hint, uid, job, tier, magnitude, is_vip) in turns {
            let _ = node.situation.hear(&said(uid, &job.to_string(), hint, node.now), node.now, None);
            node.sending.truncate(3);
            node.sending.insert(0, (slice(job, tier), if is_vip { Lane::Vip } else { Lane::Bulk }, Rate::from_bps(1 << magnitude)));
            let directed = node.run(60);
            for path in &directed.paths {
                let (plan, PerLane { vip, bulk, .. }) = (&path.outcome.plan, path.outcome.plan.lanes);
                prop_assert!(Some(bulk.guarantee) < plan.link_rate);
                prop_assert!(vip.ceiling.is_none_or(|ceiling| ceiling >= plan.link_rate.unwrap().scaled(0.05)));
            }
            for (slice, plan) in directed.slices {
                prop_assert!((1.0 / 16.0..=16.0).contains(&plan.weight), "{plan:?}");
                prop_assert!(slice.tier == 0 || plan.ceiling.is_some_and(|ceiling| ceiling <= Rate::mbit(10)));
            }
        }

        node.now = node.now + SECOND * 8 * 86_400;
        node.sending = vec![(slice(0, 0), Lane::Bulk, LINK)];
        let directed = node.run(200);
        let SlicePlan { ceiling, weight, least_multiple, .. } = plan_of(&directed, slice(0, 0));
        prop_assert_eq!((ceiling, weight, least_multiple), (None, 1.0, 0));
        prop_assert_eq!((link_plan(&directed).link_rate, link_plan(&directed).lanes.vip.ceiling), (Some(LINK), None));
    }
}
