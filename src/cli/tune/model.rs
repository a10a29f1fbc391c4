//! The half of `viplane tune` that only reads recordings.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use super::live::Shared;
use crate::cli::{show, tell, tell_of_torn_lines};
use crate::failure::Kind;
use crate::tune::model::{Model, Objective, Options, Stage, Subject, USUAL_TRIALS};
use crate::tune::recording::Recording;
use crate::tune::review::{Folder, PAGE_FILE};

const TRIALS: RangeInclusive<usize> = 10..=100_000;
/// For each stage, where there is no terminal to draw a bar on.
const PROGRESS_LINES: usize = 4;
/// For each kind of note.
const NAMED_NODES: usize = 10;

#[derive(clap::Args)]
#[group(id = "model")]
pub struct Args {
    /// Files from `viplane record`. Those of several nodes give one result for all
    #[arg(value_name = "RECORDING")]
    pub recordings: Vec<PathBuf>,
    /// What 1% of bulk's throughput is worth, in percent of the all-reduce's time: 0 to 10
    #[arg(long, value_name = "N", default_value_t = Objective::USUAL_WEIGHT, requires = "recordings", conflicts_with = "live", value_parser = weight)]
    bulk_weight: f64,
}

fn weight(text: &str) -> Result<f64> {
    let weight = text.trim().parse().ok().filter(|weight| (0.0..=10.0).contains(weight));
    weight.context("it must be a number from 0 to 10")
}

/// All that is kept of a recording, since a fleet's would not fit in memory.
struct Node {
    subjects: Result<Vec<Subject>>,
    strain: Option<String>,
}

fn read(path: &Path) -> Result<Node> {
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
    let recording = Recording::read(BufReader::new(file), &name)?;
    tell_of_torn_lines(&name, &recording.torn_lines);
    Ok(Node { subjects: Subject::all_in(&recording), strain: recording.strain() })
}

impl Args {
    pub fn run(&self, shared: &Shared<'_>, output: &Path) -> Result<()> {
        let trials = shared.trials.unwrap_or(USUAL_TRIALS);
        if !TRIALS.contains(&trials) {
            let (least, most) = TRIALS.into_inner();
            return Err(Kind::Usage.error(format!("--trials must be from {least} to {most}")));
        }
        let (subjects, notes) = self.fleet()?;
        let folder = Folder::prepare(output)?;

        let objective = Objective { bulk_weight: self.bulk_weight };
        let style = ProgressStyle::with_template("{bar:30} {elapsed} {msg} {pos}/{len}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let progress = |stage, done, steps| show_progress(&bar, stage, done, steps);
        let options = Options { objective, trials, seed: shared.seed };
        let mut review = Model::fit(&subjects, options, &progress).tune(&progress);
        bar.finish_and_clear();

        review.notes.extend(notes);
        show(&review, shared.json).and(folder.write(&review))?;
        tell(format_args!("{} has the evidence", output.join(PAGE_FILE).display()));
        Ok(())
    }

    /// A node that had nothing to protect or nothing to send does not hold up the others.
    fn fleet(&self) -> Result<(Vec<Subject>, Vec<String>)> {
        let mut seen = HashSet::new();
        let is_repeated =
            |path: &&PathBuf| path.canonicalize().is_ok_and(|file| !seen.insert(file));
        if let Some(path) = self.recordings.iter().find(is_repeated) {
            return Err(Kind::Usage.error(format!("{} is named twice", path.display())));
        }
        let nodes: Vec<Result<Node>> = self.recordings.par_iter().map(|path| read(path)).collect();
        let (mut all, mut lacks, mut strains) = (Vec::new(), Vec::new(), Vec::new());
        for node in nodes {
            let Node { subjects, strain } = node?;
            strains.extend(strain);
            match subjects {
                Ok(subjects) => all.extend(subjects),
                Err(lack) => lacks.push(lack.to_string()),
            }
        }
        if all.is_empty() {
            bail!("{}", lacks.join("\n"));
        }
        let lacks = lacks.iter().map(|lack| format!("Left out: {lack}.")).collect();
        Ok((all, [first_of(lacks), first_of(strains)].concat()))
    }
}

fn first_of(mut notes: Vec<String>) -> Vec<String> {
    notes.sort();
    let others = notes.split_off(notes.len().min(NAMED_NODES)).len();
    notes.extend((others > 0).then(|| format!("There are {others} more such nodes.")));
    notes
}

fn show_progress(bar: &ProgressBar, stage: Stage, done: usize, steps: usize) {
    let doing = match stage {
        Stage::Fitting => "fitting the model",
        Stage::Searching => "searching",
        Stage::Checking => "checking each setting",
    };
    if !std::io::stderr().is_terminal() && done.is_multiple_of(steps.div_ceil(PROGRESS_LINES)) {
        tell(format_args!("{doing}: {done} of {steps}"));
    }
    bar.set_message(doing);
    bar.set_length(steps as u64);
    bar.set_position(done as u64);
}
