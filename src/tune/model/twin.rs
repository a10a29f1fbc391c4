//! A twin is a simulated link and job that behave as one passage of a recording did.
//!
//! A recording does not say how deep the switch's buffer is or how the collective paces itself,
//! and several answers fit it. So there are several twins, each fitted to a passage of its own
//! from a guess of its own, and a setting must do well on all of them.

use std::time::Duration;

use super::optimiser::minimise;
use super::passage::{Passage, Seen, joined};
use super::simulator::{Job, Link, Score, Simulator, World};
use crate::control::{Burst, Controller, Settings, Time};
use crate::policy::{Rate, Tunables};
use crate::report::millis;

const UNKNOWNS: usize = 8;
const RTTS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_secs(1));
const START: Time = Time::from_nanos(1_000_000_000);
/// Bulk that takes less than this share of what it could is limited by its source.
const SATED: f64 = 0.7;
/// In a fit, a queue that is half or twice the recorded one counts as an error of about 3%.
const QUEUE_WEIGHT: f64 = 0.04;
const WRONG_ABOUT_LOSSES: f64 = 0.02;
/// Keeps what the passage says nothing about near its guess.
const PULL_OF_THE_GUESS: f64 = 0.02;

#[derive(Clone, Copy, Debug)]
pub struct Twin {
    pub world: World,
    seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Replay {
    /// The mean time for which the job waited.
    pub allreduce_ms: f64,
    pub seen: Seen,
}

fn world(passage: &Passage, supply: Option<Rate>, at: &[f64]) -> World {
    let between = |index: usize, least: f64, most: f64| least * (most / least).powf(at[index]);
    let micros = |index, least, most| Duration::from_secs_f64(between(index, least, most) / 1e6);
    // An estimate may be a little off. A stated rate that was never seen to be wrong is not.
    let is_stated = passage.settings.link_rate == Some(passage.capacity);
    let link = Link {
        rate: passage.capacity.scaled(if is_stated { 1.0 } else { between(0, 0.98, 1.02) }),
        base_rtt: passage.base_rtt.unwrap_or(micros(1, 20.0, 500.0)).clamp(RTTS.0, RTTS.1),
        noise: micros(2, 8.0, 150.0),
        buffer: micros(3, 1000.0, 40_000.0),
        credit: micros(4, 20.0, 1000.0),
    };
    let job = Job {
        rounds: between(5, 1.5, 8.0).round() as u32,
        pause: micros(6, 20.0, 1000.0),
        window: micros(7, 700.0, 20_000.0),
        is_local: true,
    };
    World { link, job, flows: passage.flows, supply }
}

impl Twin {
    pub fn fit(passage: &Passage, trials: usize, seed: u64, tried: impl Fn()) -> Self {
        let twin = |supply, at: &[f64]| Self { world: world(passage, supply, at), seed };
        let replay = |twin: Self| twin.replay(passage, &passage.settings.tunables).seen;
        let possible = replay(twin(None, &[0.5; UNKNOWNS])).bulk;
        let supply = Some(passage.seen.bulk).filter(|bulk| bulk.share_of(possible) < SATED);

        let mut random = fastrand::Rng::with_seed(seed);
        let guess = [(); UNKNOWNS].map(|()| 0.25 + random.f64() / 2.0);
        let found = minimise(&guess, trials, seed, |at| {
            tried();
            let moved: f64 = at.iter().zip(guess).map(|(at, guess)| (at - guess).powi(2)).sum();
            misfit(&replay(twin(supply, at)), passage) + PULL_OF_THE_GUESS * moved
        });
        twin(supply, &found)
    }

    pub fn replay(&self, passage: &Passage, tunables: &Tunables) -> Replay {
        let settings = Settings { tunables: *tunables, ..passage.settings };
        let world = World { flows: passage.flows, ..self.world };
        let mut simulator = Simulator::new(Controller::new(settings), world, START, self.seed);
        simulator.play(&passage.lead);
        let score = simulator.play(&passage.beats);

        let Score { time, bulk_bytes, collectives, fabric, .. } = &score;
        let bursts = joined(score.bursts.iter().copied(), passage.stall);
        let (took, bytes) = (bursts.iter().map(Burst::duration), bursts.iter().map(|it| it.bytes));
        // The kernel's bursts lag the job's by one, so they are scaled to the same bytes.
        let share = score.vip_bytes as f64 / bytes.sum::<u64>().max(1) as f64;
        let seen = Seen {
            burst_ms: millis(took.sum()) * share / collectives.len().max(1) as f64,
            bulk: Rate::of(*bulk_bytes, *time).max(Rate::MIN),
            queue_ms: millis(fabric.mean_queue()),
            has_losses: fabric.losses > 0,
        };
        // A run that was cut off has been waiting all the while.
        let is_whole = collectives.len() == passage.beats.len();
        let waited = if is_whole { collectives.iter().sum() } else { *time };
        Replay { allreduce_ms: waited.as_secs_f64() * 1e3 / collectives.len().max(1) as f64, seen }
    }
}

fn misfit(replayed: &Seen, Passage { seen: recorded, settings, .. }: &Passage) -> f64 {
    // Well below the target, the queue is mostly the error of its measurement.
    let least_queue_ms = millis(settings.tunables.queue_target) / 4.0;
    let off = |figure: &dyn Fn(&Seen) -> f64| (figure(replayed).max(1e-9) / figure(recorded)).ln();
    let errors = [
        off(&|seen| seen.burst_ms),
        off(&|seen| seen.bulk.bps() as f64),
        off(&|seen| seen.queue_ms + least_queue_ms) * QUEUE_WEIGHT,
        f64::from(replayed.has_losses != recorded.has_losses) * WRONG_ABOUT_LOSSES,
    ];
    errors.iter().map(|error| error * error).sum::<f64>().sqrt()
}
