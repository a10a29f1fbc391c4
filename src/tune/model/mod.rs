//! Tunes from recordings: fit twins, search on them, and keep only what held-out passages confirm.
//!
//! An optimiser moves every setting, whether or not that helps, and it finds a model's flaws as
//! readily as a link's. So its result is pruned: a setting goes back to its old value, or else to
//! the default, which real runs have measured, unless the twins agree that this would cost.

mod findings;
mod objective;
mod optimiser;
mod passage;
mod proposal;
pub mod simulator;
mod twin;

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::Knob;
use super::review::Review;
use crate::policy::Tunables;
use crate::trial::Estimate;
pub use objective::{Objective, gain};
pub use optimiser::minimise;
pub use passage::Subject;
use passage::{Passage, spread};
pub use proposal::{Proposal, SEARCHED};
use twin::{Replay, Twin};

pub const USUAL_TRIALS: usize = 120;
/// A larger fleet is sampled.
const TWINS: RangeInclusive<usize> = 6..=12;
const HELD_OUT_FOR_EACH: usize = 2;
/// A twin's fit has one trial for so many of the search's.
const TRIALS_FOR_EACH_FIT: usize = 2;
/// A setting that is worth less than this is left alone.
const LEAST_GAIN: f64 = 0.003;
/// A default gives way to a gain that is surely above the first, or likely above the second.
const GAIN_OVER_DEFAULT: Range<f64> = 0.01..0.05;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub objective: Objective,
    pub trials: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Fitting,
    Searching,
    Checking,
}

/// Is told how many of a stage's steps are done, and how many it has.
pub type Progress<'a> = &'a (dyn Fn(Stage, usize, usize) + Sync);

struct Case<'a> {
    subject: &'a Subject,
    twin: Twin,
    training: &'a Passage,
    held_out: Vec<&'a Passage>,
}

#[derive(Clone, Copy)]
enum Half {
    Training,
    HeldOut,
}

pub struct Model<'a> {
    subjects: &'a [Subject],
    cases: Vec<Case<'a>>,
    options: Options,
    /// Each case's, on its training passage.
    old_costs: Vec<f64>,
}

/// Of a proposal, on the held-out passages.
struct Confirmed {
    proposal: Proposal,
    /// For each of its settings, with the others changed too.
    gains: Vec<Estimate>,
}

impl<'a> Model<'a> {
    /// Of one subject or more. Their order makes no difference.
    pub fn fit(subjects: &'a [Subject], options: Options, progress: Progress<'_>) -> Self {
        // In this order, an even sample has each kind of node in the fleet's proportions.
        let mut ranked: Vec<&Subject> = subjects.iter().collect();
        ranked.sort_by_cached_key(|of| {
            (Knob::ALL.map(|knob| knob.value(&of.tuning)), of.training[0].seen.bulk, &of.name)
        });
        let sample: Vec<&Subject> = spread(&ranked, *TWINS.end()).copied().collect();
        let each = TWINS.start().div_ceil(sample.len());

        let (count, trials) = (sample.len() * each, options.trials.div_ceil(TRIALS_FOR_EACH_FIT));
        let mut random = fastrand::Rng::with_seed(options.seed);
        let seeds: Vec<u64> = (0..count).map(|_| random.u64(..)).collect();
        let done = AtomicUsize::new(0);
        let tried = || progress(Stage::Fitting, done.fetch_add(1, Relaxed) + 1, count * trials);
        let case = |(index, seed): (usize, u64)| {
            let (subject, turn) = (sample[index / each], index % each);
            let pick = |passages: &'a [Passage], count: usize, nth: usize| {
                &passages[(2 * nth + 1) * passages.len() / (2 * count)]
            };
            let training = pick(&subject.training, each, turn);
            let held_out = (0..HELD_OUT_FOR_EACH)
                .map(|nth| pick(&subject.held_out, each * HELD_OUT_FOR_EACH, nth * each + turn))
                .collect();
            Case { subject, twin: Twin::fit(training, trials, seed, tried), training, held_out }
        };
        let cases = seeds.into_par_iter().enumerate().map(case).collect();
        let model = Self { subjects, cases, options, old_costs: Vec::new() };
        Self { old_costs: model.costs(&Proposal::default(), Half::Training), ..model }
    }

    /// Where the search begins: the position of each of `SEARCHED`.
    pub fn start(&self) -> Vec<f64> {
        SEARCHED.map(|knob| knob.position(&self.cases[0].subject.tuning)).into()
    }

    /// What the search minimises: the change in cost, with any harm to one node counted again.
    pub fn trial(&self, proposal: &Proposal) -> f64 {
        let savings = savings(&self.old_costs, &self.costs(proposal, Half::Training));
        let harm = self.by_subject(&savings).fold(0.0, |harm, (_, saving)| f64::max(harm, -saving));
        harm - mean(&savings)
    }

    pub fn tune(&self, progress: Progress<'_>) -> Review {
        let (Options { trials, seed, .. }, mut history) = (self.options, Vec::new());
        let found = minimise(&self.start(), trials, seed, |positions| {
            history.push(self.trial(&Proposal::at(positions)));
            progress(Stage::Searching, history.len(), trials);
            history[history.len() - 1]
        });
        let found = Proposal::at(&found);
        let confirmed = self.confirm(self.prune(found.clone(), progress));
        findings::review(self, &history, &found, confirmed)
    }

    fn prune(&self, mut proposal: Proposal, progress: Progress<'_>) -> Proposal {
        let (knobs, mut costs) = (proposal.knobs.clone(), self.costs(&proposal, Half::Training));
        for (done, &knob) in knobs.iter().enumerate() {
            progress(Stage::Checking, done + 1, knobs.len());
            let mut prefer = |plainer: Proposal, is_needless: fn(Estimate) -> bool| {
                let its_costs = self.costs(&plainer, Half::Training);
                let is_taken = is_needless(gain(savings(&its_costs, &costs).into_iter()));
                is_taken.then(|| costs = its_costs).map(|()| plainer)
            };
            let is_doubtful = |gain: Estimate| {
                gain.low < GAIN_OVER_DEFAULT.start && gain.mean < GAIN_OVER_DEFAULT.end
            };
            proposal = prefer(proposal.with_default(knob), is_doubtful).unwrap_or(proposal);
            proposal =
                prefer(proposal.without(knob), |gain| gain.mean < LEAST_GAIN).unwrap_or(proposal);
        }
        proposal
    }

    /// Drops the change with the least to show, until each one's gain is beyond its noise.
    fn confirm(&self, mut proposal: Proposal) -> Confirmed {
        loop {
            let costs = self.costs(&proposal, Half::HeldOut);
            let own_gain = |&knob| {
                let without = self.costs(&proposal.without(knob), Half::HeldOut);
                gain(savings(&without, &costs).into_iter())
            };
            let gains: Vec<Estimate> = proposal.knobs.iter().map(own_gain).collect();
            let all = proposal.knobs.iter().zip(&gains);
            match all.min_by(|a, b| a.1.low.total_cmp(&b.1.low)) {
                Some((&knob, gain)) if gain.low <= 0.0 => proposal = proposal.without(knob),
                _ => return Confirmed { proposal, gains },
            }
        }
    }

    /// For each case, a replay of each of its passages.
    fn replays(
        &self,
        half: Half,
        tunables: impl Fn(&Subject, &Passage) -> Tunables + Sync,
    ) -> Vec<Vec<Replay>> {
        let of_case = |case: &Case<'_>| {
            let passages = match half {
                Half::Training => std::slice::from_ref(&case.training),
                Half::HeldOut => &case.held_out,
            };
            let replay = |it: &&Passage| case.twin.replay(it, &tunables(case.subject, it));
            passages.iter().map(replay).collect()
        };
        self.cases.par_iter().with_max_len(1).map(of_case).collect()
    }

    fn cost(&self, replays: &[Replay]) -> f64 {
        let cost =
            |it: &Replay| self.options.objective.cost(it.allreduce_ms, it.seen.bulk.bps() as f64);
        replays.iter().map(cost).sum::<f64>() / replays.len() as f64
    }

    fn costs(&self, proposal: &Proposal, half: Half) -> Vec<f64> {
        let replays = self.replays(half, |subject, _| proposal.over(&subject.tuning));
        replays.iter().map(|replays| self.cost(replays)).collect()
    }

    /// From a figure for each case to its mean for each subject that has twins.
    fn by_subject(&self, figures: &[f64]) -> impl Iterator<Item = (&'a Subject, f64)> {
        let first = self.cases[0].subject;
        let each = self.cases.iter().take_while(|case| std::ptr::eq(case.subject, first)).count();
        let subjects = self.cases.iter().step_by(each).map(|case| case.subject);
        subjects.zip(figures.chunks(each).map(mean))
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn savings(before: &[f64], after: &[f64]) -> Vec<f64> {
    before.iter().zip(after).map(|(before, after)| before - after).collect()
}
