//! What must hold on any link, for any job.

use std::time::Duration;

use proptest::prelude::*;
use viplane::control::{Controller, Time};
use viplane::datapath::intf;
use viplane::datapath::native::NativeShaper;
use viplane::policy::{Lane, LaneSettings, Lanes, PerLane, Rate, RateSpec};

use crate::simulator::{Job, Score, Simulator, settings};

const START: Time = Time::from_nanos(1_000_000_000);

fn simulator(
    stated: Option<Rate>,
    real: Rate,
    bulk: LaneSettings,
    job: Option<Job>,
    flows: usize,
) -> Simulator {
    let lanes = Lanes(PerLane { bulk, ..Default::default() });
    Simulator::new(Controller::new(settings(stated, lanes)), real, job, flows, START)
}

/// Its bursts keep the link for `busy_ms`.
fn job(rate: Rate, busy_ms: u64, gap_ms: u64, jitter: f64, is_local: bool) -> Job {
    let bytes = rate.bytes_in(Duration::from_millis(busy_ms));
    Job { gap: Duration::from_millis(gap_ms), jitter, bytes, is_local }
}

fn slowdown(score: &Score, busy_ms: u64) -> f64 {
    score.bursts[score.bursts.len() / 2].as_secs_f64() * 1000.0 / busy_ms as f64
}

fn rates() -> impl Strategy<Value = Rate> {
    (400..2000_u64).prop_map(Rate::mbit)
}

proptest! {
    #![proptest_config(crate::cases(16))]

    #[test]
    fn bursts_keep_their_speed_and_bulk_has_the_gaps(
        real in rates(),
        overstated in prop_oneof![Just(1.0), Just(2.0)],
        is_local: bool,
        (busy_ms, gap_ms, jitter) in (40..80_u64, 60..150_u64, 0.0..0.3),
        flows in 1..12_usize,
    ) {
        let job = job(real, busy_ms, gap_ms, jitter, is_local);
        let mut link = simulator(Some(real.scaled(overstated)), real, LaneSettings::default(), Some(job), flows);
        link.run(1.5);
        let score = link.run(2.0);
        prop_assert!(slowdown(&score, busy_ms) < 1.10, "{score:?}");
        prop_assert!(score.link_use > 0.85, "{score:?}");
    }

    #[test]
    fn a_collective_that_never_pauses_leaves_bulk_its_floor(
        rate in rates(),
        share in 0.02..0.3,
        is_local: bool,
        flows in 1..12_usize,
    ) {
        let bulk = LaneSettings { floor: Some(RateSpec::Share(share)), ..Default::default() };
        let mut link = simulator(Some(rate), rate, bulk, Some(job(rate, 60_000, 0, 0.0, is_local)), flows);
        link.run(1.0);
        let had = link.run(3.0).bulk.share_of(rate);
        prop_assert!(had > 0.9 * share, "bulk had {had}");
        prop_assert!(!is_local || had < 1.5 * share, "bulk had {had}");
    }

    #[test]
    fn a_ceiling_holds(rate in rates(), share in 0.005..0.9, flows in 1..32_usize) {
        let bulk = LaneSettings { ceiling: Some(RateSpec::Share(share)), ..Default::default() };
        let mut link = simulator(Some(rate), rate, bulk, None, flows);
        link.run(1.0);
        let had = link.run(2.0).bulk.share_of(rate.scaled(share));
        prop_assert!((0.98..1.02).contains(&had), "bulk had {had} of its ceiling");
    }

    #[test]
    fn bulk_takes_the_link_back_when_the_job_ends(rate in rates(), is_local: bool, flows in 1..12_usize) {
        let job = job(rate, 50, 20, 0.0, is_local);
        let mut link = simulator(Some(rate), rate, LaneSettings::default(), Some(job), flows);
        link.run(1.5);
        link.schedule([]);
        link.run(0.5);
        prop_assert!(link.run(1.0).link_use > 0.97);
    }

    #[test]
    fn the_estimate_follows_the_fabric_and_then_stays(rate in rates(), flows in 1..12_usize) {
        let mut link = simulator(None, rate, LaneSettings::default(), None, flows);
        for share in [1.0, 0.5, 1.0] {
            link.link_mut().rate = rate.scaled(share);
            link.run(1.5);
            for _ in 0..5 {
                link.run(0.1);
                let ratio = link.controller.capacity().map(|estimate| estimate.share_of(rate.scaled(share)));
                prop_assert!(ratio.is_some_and(|ratio| (0.95..1.05).contains(&ratio)), "{ratio:?} at {share}");
            }
        }
    }
}

#[test]
fn forecasting_empties_the_queue_before_a_regular_burst() {
    let rate = Rate::mbit(1000);
    let slowdown = |forecast| {
        let mut link = simulator(
            Some(rate),
            rate,
            LaneSettings::default(),
            Some(job(rate, 10, 50, 0.0, true)),
            8,
        );
        link.controller.settings_mut().tunables.forecast = forecast;
        link.run(1.5);
        slowdown(&link.run(1.0), 10)
    };
    let (with, without) = (slowdown(true), slowdown(false));
    assert!(with < 1.02 && without > with + 0.03, "{with} with, {without} without");
}

#[test]
fn marking_begins_earlier_just_before_a_forecast_burst() {
    let rate = Rate::mbit(1000);
    let mut link =
        simulator(Some(rate), rate, LaneSettings::default(), Some(job(rate, 10, 50, 0.0, true)), 8);
    link.run(1.5);
    let mut thresholds = std::collections::BTreeMap::new();
    for _ in 0..300 {
        link.run(0.001);
        let plan = link.controller.plan();
        let is_near = plan.windows.first().map(|next| next.start - link.clock());
        let side = is_near
            .filter(|left| !(3..9).contains(&left.as_millis()))
            .map(|left| left.as_millis() < 3);
        thresholds.extend(
            side.map(|is_near| ((is_near, plan.lanes.bulk.mark_after.unwrap().as_micros()), ())),
        );
    }
    assert_eq!(thresholds.into_keys().collect::<Vec<_>>(), [(false, 2000), (true, 500)]);
}

#[test]
fn a_standard_flow_outweighs_a_bulk_one_at_a_shared_queue() {
    let settled_window = |weight| {
        let mut plan = Controller::new(settings(Some(Rate::mbit(1000)), Lanes::default()))
            .step(&Default::default())
            .plan;
        plan.lanes.bulk.steering = plan.lanes[weight].steering;
        let (mut shaper, mut flight) = (NativeShaper::default(), intf::flight::default());
        shaper.follow(&plan);
        for total_ns in [50_000].into_iter().chain([850_000; 100]) {
            let trip = intf::round_trip {
                now_ns: 1,
                total_ns,
                delivered_bytes: 1 << 20,
                ..Default::default()
            };
            shaper.end_round_trip(&mut flight, &trip);
        }
        f64::from(flight.window_bytes)
    };
    assert!((7.9..8.1).contains(&(settled_window(Lane::Standard) / settled_window(Lane::Bulk))));
}

/// A flow that never did could keep a queue of any length, and add to it in each epoch.
#[test]
fn every_flow_drains_its_queue_now_and_then_at_little_cost() {
    let mut shaper = NativeShaper::default();
    shaper
        .follow(&Controller::new(settings(None, Lanes::default())).step(&Default::default()).plan);
    for (rtt_ms, probed_ms) in [(1, 12), (24, 104), (40, 84), (900, 104)] {
        let flight = intf::flight {
            window_bytes: 1 << 20,
            epoch_rtt_ns: rtt_ms * 1_000_000,
            ..Default::default()
        };
        let two_epochs = (0..1 << 32).step_by(1_000_000).map(Time::from_nanos);
        let probing = two_epochs.filter(|&now| shaper.allowed_flight(&flight, now) == Some(3000));
        assert_eq!(probing.count(), probed_ms, "at {rtt_ms} ms");
    }
}

/// The middle of a long gap is skipped, which a run in short pieces never gets to do.
#[test]
fn a_skipped_gap_counts_as_much_as_a_simulated_one() {
    let rate = Rate::mbit(1000);
    let [whole, pieces] = [1, 100].map(|pieces| {
        let job = job(rate, 40, 700, 0.2, true);
        let mut link = simulator(Some(rate), rate, LaneSettings::default(), Some(job), 8);
        let scores: Vec<Score> = (0..pieces).map(|_| link.run(4.0 / f64::from(pieces))).collect();
        let bulk = scores.iter().map(|score| score.bulk.share_of(rate)).sum::<f64>();
        let bursts: Duration = scores.iter().flat_map(|score| &score.bursts).sum();
        [bulk / f64::from(pieces), bursts.as_secs_f64()]
    });
    assert!(whole != pieces && (0..2).all(|at| (whole[at] / pieces[at] - 1.0).abs() < 0.02));
}
