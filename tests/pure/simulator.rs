//! The tuner's simulator, on a link that never drops and hosts that add nothing.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use viplane::control::{Controller, Settings, Time};
use viplane::policy::{Direction, Lanes, Rate, Tunables};
use viplane::tune::model::simulator::{self, Beat, Link, World};

/// More than any test has time for.
const BEATS: usize = 1000;

pub fn settings(link_rate: Option<Rate>, lanes: Lanes) -> Settings {
    Settings {
        direction: Direction::Egress,
        link_rate,
        mtu: 1500,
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

#[derive(Debug, Default)]
pub struct Score {
    pub bulk: Rate,
    pub link_use: f64,
    /// The shortest first.
    pub bursts: Vec<Duration>,
}

pub struct Simulator(simulator::Simulator);

impl Simulator {
    pub fn new(
        controller: Controller,
        rate: Rate,
        job: Option<Job>,
        flows: usize,
        now: Time,
    ) -> Self {
        let (noise, credit) = (Duration::ZERO, Duration::ZERO);
        let (base_rtt, buffer) = (Duration::from_micros(30), Duration::from_millis(50));
        let world = World {
            link: Link { rate, base_rtt, noise, buffer, credit },
            job: simulator::Job {
                rounds: 1,
                pause: Duration::ZERO,
                window: rate.time_for(512_000),
                is_local: job.is_some_and(|job| job.is_local),
            },
            flows,
            supply: None,
        };
        let mut simulator = simulator::Simulator::new(controller, world, now, 1);
        if let Some(Job { gap, jitter, bytes, .. }) = job {
            let mut random = fastrand::Rng::with_seed(1);
            let gaps = (1..BEATS).map(|_| gap.mul_f64(1.0 + jitter * (2.0 * random.f64() - 1.0)));
            let gaps = [Duration::from_millis(50)].into_iter().chain(gaps);
            simulator.schedule(gaps.map(|gap| Beat { gap, bytes }));
        }
        Self(simulator)
    }

    pub fn run(&mut self, seconds: f64) -> Score {
        let mut score = self.0.run(Duration::from_secs_f64(seconds));
        score.collectives.sort();
        let all = Rate::of(score.bulk_bytes + score.vip_bytes, score.time);
        Score {
            bulk: Rate::of(score.bulk_bytes, score.time),
            link_use: all.share_of(self.0.link_mut().rate),
            bursts: score.collectives,
        }
    }
}

impl Deref for Simulator {
    type Target = simulator::Simulator;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Simulator {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
