//! CMA-ES against random search, with the same twins, the same start and the same trials.

use std::fs::File;
use std::io::BufReader;

use anyhow::Result;
use viplane::tune::model::{
    Model, Objective, Options, Proposal, SEARCHED, Subject, USUAL_TRIALS, gain, minimise,
};
use viplane::tune::recording::Recording;

use crate::figures::Figures;
use crate::recordings::{self, Start};
use crate::workload::Workload;

const SEEDS: u64 = 4;

pub fn run(congestion: &'static str) -> Result<Figures> {
    let (mut figures, mut leads) = (Figures::new(), Vec::new());
    for workload in Workload::ALL {
        for start in Start::BOTH {
            let file = File::open(recordings::latest(workload, congestion, start)?)?;
            let subjects = Subject::all_in(&Recording::read(BufReader::new(file), "recording")?)?;
            let options =
                Options { objective: Objective::default(), trials: USUAL_TRIALS, seed: 1 };
            let model = Model::fit(&subjects, options, &|_, _, _| ());
            let bests: Vec<[f64; 2]> = (1..=SEEDS).map(|seed| race(&model, seed)).collect();
            for (index, method) in ["CMA-ES", "random search"].into_iter().enumerate() {
                let name = format!("search: {}, from {}, {method}", workload.name(), start.name());
                figures.push((name + ", gain", gain(bests.iter().map(|best| -best[index])).mean));
            }
            leads.extend(bests.iter().map(|[optimised, random]| random - optimised));
        }
    }
    let (wins, lead) = (leads.iter().filter(|&&lead| lead > 0.0), gain(leads.iter().copied()));
    figures.extend([
        (format!("search: races of {} that CMA-ES won", leads.len()), wins.count() as f64),
        ("search: its lead".into(), lead.mean),
        ("search: the lead's 95% interval from (over 0)".into(), lead.low),
        ("search: the lead's 95% interval to".into(), lead.high),
    ]);
    Ok(figures)
}

/// The least cost that each finds.
fn race(model: &Model<'_>, seed: u64) -> [f64; 2] {
    let cost = |positions: &[f64]| model.trial(&Proposal::at(positions));
    let mut random = fastrand::Rng::with_seed(seed);
    let guesses = (1..USUAL_TRIALS).map(|_| cost(&SEARCHED.map(|_| random.f64())));
    [
        cost(&minimise(&model.start(), USUAL_TRIALS, seed, cost)),
        guesses.fold(cost(&model.start()), f64::min),
    ]
}
