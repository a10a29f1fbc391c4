//! No sample, however wrong, makes the controller panic, leave its bounds or stay stuck.

use std::time::Duration;

use proptest::prelude::*;
use viplane::control::{Burst, Controller, FabricSample, LaneSample, Sample, Time};
use viplane::policy::{LaneSettings, Lanes, PerLane, Rate, RateSpec};

use crate::simulator::{Simulator, settings};

const LAST_MOMENT: u64 = 1 << 40;

/// Every magnitude is as likely as any other.
fn amounts() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..=64_u32).prop_map(|(bits, shift)| bits.checked_shr(shift).unwrap_or(0))
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let one = (prop::array::uniform10(amounts()), any::<[bool; 3]>());
    prop::collection::vec(one, 1..200).prop_map(|all| {
        let mut now = 0_u64;
        let sample = |(numbers, [has_burst, waiting, yielded]): ([u64; 10], [bool; 3])| {
            let [
                step,
                age,
                span,
                bytes,
                sent_bytes,
                queue,
                delivered_bytes,
                round_trips,
                marks,
                losses,
            ] = numbers;
            now = (now + step % (1 << 30)).min(LAST_MOMENT);
            let start = Time::from_nanos(now.saturating_sub(age));
            let queue = Duration::from_nanos(queue);
            Sample {
                now: Time::from_nanos(now),
                burst: has_burst.then_some(Burst {
                    start,
                    end: start + Duration::from_nanos(span),
                    bytes,
                }),
                lanes: PerLane::from_fn(|_| LaneSample { sent_bytes, queue, waiting, yielded }),
                fabric: FabricSample { delivered_bytes, round_trips, queue, marks, losses },
            }
        };
        all.into_iter().map(sample).collect()
    })
}

proptest! {
    #![proptest_config(crate::cases(64))]

    #[test]
    fn the_plan_stays_in_bounds_and_recovers(samples in samples(), is_stated: bool) {
        let (link, ceiling) = (Rate::mbit(500), Rate::mbit(400));
        let bulk = LaneSettings { ceiling: Some(RateSpec::Absolute(ceiling)), ..Default::default() };
        let lanes = Lanes(PerLane { bulk, ..Default::default() });
        let mut controller = Controller::new(settings(is_stated.then_some(link), lanes));

        for sample in &samples {
            let outcome = controller.step(sample);
            let plan = outcome.plan;
            prop_assert!(!is_stated || plan.link_rate.is_some_and(|rate| rate <= link && rate >= link.scaled(0.9)));
            prop_assert!(plan.lanes.bulk.guarantee <= ceiling && plan.lanes.bulk.ceiling == Some(ceiling));
            prop_assert!(plan.lanes.vip.ceiling.is_none() && plan.lanes.vip.steering.is_none());
            prop_assert!(outcome.next_tick > Duration::ZERO && outcome.next_tick <= Duration::from_millis(40));
        }

        let mut simulator = Simulator::new(controller, link, None, 4, Time::from_nanos(LAST_MOMENT));
        simulator.run(0.3);
        prop_assert!(simulator.run(0.3).bulk > ceiling.scaled(0.95));
    }
}
