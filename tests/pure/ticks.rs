//! The controller asks for frequent ticks only while they can change something.

use std::time::Duration;

use viplane::control::{Burst, Controller, Sample, Settings, Time};
use viplane::policy::{Direction, Rate};

const MS: Duration = Duration::from_millis(1);

#[test]
fn the_next_tick_suits_the_job_and_the_demand() {
    // Whether it stamps, has a job, sends bulk and has a queue; then the milliseconds.
    for (commits_packets, has_job, sends, waiting, expected) in [
        (true, false, false, false, 40),
        (true, true, false, false, 20),
        (true, false, true, true, 2),
        (true, true, true, false, 2),
        (false, false, true, false, 2),
        (false, false, true, true, 2),
    ] {
        let mut controller = Controller::new(Settings {
            direction: Direction::Egress,
            link_rate: Some(Rate::mbit(1000)),
            mtu: 1500,
            commits_packets,
            lanes: Default::default(),
            tunables: Default::default(),
        });
        let start = Time::from_nanos(1 << 40);
        let burst = has_job.then_some(Burst { start, end: start + MS, bytes: 125_000 });
        let mut sample = Sample { now: start + MS * 100, burst, ..Sample::default() };
        (sample.lanes.bulk.sent_bytes, sample.lanes.bulk.waiting) = (sends.into(), waiting);
        assert_eq!(controller.step(&sample).next_tick, MS * expected, "{sample:?}");
    }
}
