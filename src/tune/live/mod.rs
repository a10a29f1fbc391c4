//! Tries settings on a running node, one change at a time, with the job's step time as the score.

mod findings;
mod running;
mod search;
mod slots;
#[cfg(test)]
mod tests;
mod wish;

use std::fmt;
use std::fs::File;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::Custody;
use super::kernel::Setting;
use super::review::{Review, Scope};
use crate::failure::Kind;
use crate::report::Status;
use running::Running;
pub use search::LEAST_CONFIRMING_PAIRS as LEAST_PAIRS;
use search::Tried;
pub use slots::{Halt, Progress};
use slots::{Node, Slots};
pub use wish::{Catalogue, Wish};

/// One setting with another value. Values are written as their file takes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    scope: Scope,
    setting: String,
    old: String,
    new: String,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.setting, self.new.trim_matches('"'))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub slot: Duration,
    pub duration: Duration,
    pub pairs: usize,
    /// The share by which steps may be slower before a trial is ended.
    pub most_harm: f64,
    /// The share of bulk's throughput that a change may cost, beyond what the faster job takes.
    pub most_bulk_loss: f64,
}

pub struct Outcome {
    pub review: Review,
    pub halt: Option<Halt>,
}

/// Trials that have passed every check. Nothing has been changed yet.
pub struct Trials {
    status: Status,
    pub candidates: Vec<Candidate>,
    settings: Vec<Setting>,
    _reserved: Vec<Vec<File>>,
}

impl Trials {
    pub fn prepare(custody: &Custody, wishes: &[Wish]) -> Result<Self> {
        let (status, shaped) = custody.meet_daemon()?;
        ensure!(!status.observe, "viplane only observes, so there is nothing to tune");
        ensure!(!status.paused, "viplane is paused: `viplane resume` first");
        let (candidates, settings) =
            wish::candidates(wishes, &status.tuning.unwrap_or_default(), &shaped)?;
        if candidates.is_empty() {
            return Err(
                Kind::Usage.error("there is nothing to try: the node has those values already")
            );
        }
        let _reserved = settings.iter().map(Setting::reserve).collect::<Result<_>>()?;
        Ok(Self { status, candidates, settings, _reserved })
    }

    /// However it ends, every setting is put back. If one cannot be, that is the outcome's halt.
    pub fn run(
        self,
        custody: &mut Custody,
        limits: Limits,
        seed: u64,
        go_on: &mut dyn FnMut(Progress<'_>) -> bool,
    ) -> Result<Outcome> {
        let mut node = Running::new(custody, &self.settings, self.status);
        let outcome = try_on(&mut node, self.candidates, limits, seed, go_on);
        match node.restore() {
            Ok(()) => outcome,
            Err(error) => Ok(Outcome { halt: Some(error.into()), ..outcome? }),
        }
    }
}

fn try_on(
    node: &mut impl Node,
    candidates: Vec<Candidate>,
    limits: Limits,
    seed: u64,
    go_on: &mut dyn FnMut(Progress<'_>) -> bool,
) -> Result<Outcome> {
    let mut slots = Slots::begin(node, limits, seed, go_on).map_err(|halt| match halt {
        Halt::Failed(error) => error,
        Halt::Interrupted => anyhow!("interrupted before anything was tried"),
        Halt::OutOfTime => anyhow!("the time ran out before the job's steps were known"),
    })?;
    let mut all: Vec<_> = candidates.into_iter().map(Tried::new).collect();
    let halt = search::search(&mut slots, limits, &mut all).err();
    let mut review = findings::review(&all, &slots.history, limits, halt.as_ref());
    review.notes.extend(findings::doubts(&all, &slots.suspects));
    Ok(Outcome { review, halt })
}
