//! Tunes from the defaults and from poor settings, and tries both results on a fresh job.

use std::time::Duration;

use anyhow::{Context, Result};
use viplane::policy::Tunables;
use viplane::tune::model::{Objective, gain};

use crate::figures::Figures;
use crate::recordings::{self, Start};
use crate::workload::{Measured, Workload};

const ROUNDS: usize = 8;
const SLOT: Duration = Duration::from_secs(1);

struct Arm {
    name: &'static str,
    tuning: Tunables,
    /// One for each round.
    slots: Vec<Measured>,
}

/// The best of a sweep of each setting alone. They run on every workload, since one that wins on
/// all of them should be the default.
fn rivals() -> Vec<(&'static str, Tunables)> {
    let target = |queue_target| Tunables { queue_target, ..Tunables::default() };
    vec![
        ("queue_target 250us", target(Duration::from_micros(250))),
        ("queue_target 2ms", target(Duration::from_millis(2))),
    ]
}

impl Arm {
    fn costs(&self) -> impl Iterator<Item = f64> {
        self.slots.iter().map(|slot| Objective::default().cost(slot.allreduce_ms, slot.bulk_mbit))
    }

    fn objective(&self) -> f64 {
        (self.costs().sum::<f64>() / self.slots.len() as f64).exp()
    }

    fn mean(&self, figure: fn(&Measured) -> f64) -> f64 {
        self.slots.iter().map(figure).sum::<f64>() / self.slots.len() as f64
    }
}

pub fn run(workload: Workload, congestion: &'static str) -> Result<Figures> {
    recordings::make(workload, congestion)?;
    let (mut figures, mut settings) = (Figures::new(), Vec::new());
    let mut add =
        |name: String, value| figures.push((format!("{}: {name}", workload.name()), value));

    for (start, name) in Start::BOTH.into_iter().zip(["tuned", "recovered"]) {
        let recording = recordings::latest(workload, congestion, start)?;
        let (review, tuned) = recordings::tune(&recording, &start.tuning())?;
        let error = review.model_error.context("the review has no error of the model")?;
        add(format!("{name}, settings changed"), review.changes().count() as f64);
        add(format!("{name}, gain in the model"), review.gain.map_or(0.0, |gain| gain.mean));
        add(format!("{name}, held-out error of a burst's time"), error.burst_time);
        add(format!("{name}, held-out error of bulk's rate"), error.bulk_rate);
        settings.extend([(start.name(), start.tuning()), (name, tuned)]);
    }
    let arms = measure(workload, congestion, settings.into_iter().chain(rivals()))?;

    let [defaults, _, poor, recovered] = [0, 1, 2, 3].map(|index| &arms[index]);
    for arm in &arms {
        add(format!("{}, all-reduce ms", arm.name), arm.mean(|slot| slot.allreduce_ms));
        add(format!("{}, bulk Mbit/s", arm.name), arm.mean(|slot| slot.bulk_mbit));
    }
    for arm @ Arm { name, .. } in &arms[1..] {
        let gain = gain(defaults.costs().zip(arm.costs()).map(|(usual, own)| usual - own));
        let target = if ["tuned", "recovered"].contains(name) { " (0 or more)" } else { "" };
        add(format!("{name}, gain over the defaults"), gain.mean);
        add(format!("{name}, its 95% interval from"), gain.low);
        add(format!("{name}, its 95% interval to{target}"), gain.high);
    }
    let best = arms.iter().map(Arm::objective).fold(f64::INFINITY, f64::min);
    let recovery = (poor.objective() - recovered.objective()) / (poor.objective() - best);
    add("share of the way from poor to the best of all (0.8 or more)".into(), recovery);
    Ok(figures)
}

/// In rounds of a random order, so that a slow spell of the machine falls on any of them.
fn measure(
    workload: Workload,
    congestion: &'static str,
    settings: impl Iterator<Item = (&'static str, Tunables)>,
) -> Result<Vec<Arm>> {
    let mut arms: Vec<_> =
        settings.map(|(name, tuning)| Arm { name, tuning, slots: Vec::new() }).collect();
    let (mut running, mut random) = (workload.start(congestion)?, fastrand::Rng::with_seed(1));
    for _ in 0..ROUNDS {
        let mut order: Vec<&mut Arm> = arms.iter_mut().collect();
        random.shuffle(&mut order);
        for arm in order {
            arm.slots.push(running.measure(&arm.tuning, SLOT)?);
        }
    }
    Ok(arms)
}
