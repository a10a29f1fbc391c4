//! The half of `viplane tune` that changes this node.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use humantime::{format_duration, parse_duration};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::{RunDirArg, StateDirArg, interruption, print, show, tell};
use crate::daemon::socket;
use crate::failure::Kind;
use crate::tune::Custody;
use crate::tune::apply::{self, Targets};
use crate::tune::live::{Catalogue, Halt, LEAST_PAIRS, Limits, Outcome, Progress, Trials, Wish};
use crate::tune::review::Folder;

/// Where there is no terminal to draw a bar on.
const PROGRESS_LINES: u32 = 10;

#[derive(clap::Args)]
#[group(id = "node")]
pub struct Args {
    /// Try settings on this node, beside its running job. All are put back afterwards
    #[arg(long, requires = "output")]
    live: bool,
    /// A setting to try, with its values if you want to choose them; repeat it for several [default: the controller's]
    #[arg(long, value_name = "NAME[=VALUE,...]", requires = "live", value_parser = wish)]
    setting: Vec<Wish>,
    /// How long a value is tried at a time, from 1s to 1h
    #[arg(long, value_name = "TIME", default_value = "10s", requires = "live", value_parser = parse_duration)]
    slot: Duration,
    /// The longest that the trials take. Ctrl-C ends them early, with the result so far
    #[arg(long, value_name = "TIME", default_value = "45m", requires = "live", value_parser = parse_duration)]
    duration: Duration,
    /// End a trial at once if it slows the job by more than this
    #[arg(long, value_name = "SHARE", default_value = "20%", requires = "live", value_parser = share)]
    max_harm: f64,
    /// Refuse a change that costs bulk more than this of its throughput, beyond what the faster job takes
    #[arg(long, value_name = "SHARE", default_value = "10%", requires = "live", value_parser = share)]
    max_bulk_loss: f64,
    /// List the settings that --live may try
    #[arg(long, conflicts_with_all = ["live", "apply", "revert", "recover", "output", "json"])]
    list: bool,
    /// Install the result on this node. With no recording and no --live, the one that -o holds
    #[arg(long, requires = "output")]
    apply: bool,
    /// Undo the latest --apply
    #[arg(long, conflicts_with_all = ["live", "apply", "recover", "output"])]
    revert: bool,
    /// Put back what a killed `viplane tune` left, and do nothing else
    #[arg(long, conflicts_with_all = ["live", "apply", "output"])]
    recover: bool,
    /// The daemon's config file, whose drop-ins --apply adds to [default: /etc/viplane/viplane.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder in which --apply puts its sysctls
    #[arg(long, value_name = "DIR", default_value = "/etc/sysctl.d")]
    sysctl_dir: PathBuf,
    #[command(flatten)]
    place: RunDirArg,
    #[command(flatten)]
    state: StateDirArg,
}

/// The flags that a model's search has too.
pub struct Shared<'a> {
    pub has_recordings: bool,
    pub output: Option<&'a Path>,
    pub seed: u64,
    pub trials: Option<usize>,
    pub json: bool,
}

fn wish(text: &str) -> Result<Wish> {
    text.parse()
}

fn share(text: &str) -> Result<f64> {
    let percent =
        text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(percent.context("it must be from 0% to 100%")? / 100.0)
}

fn say(news: &str) {
    tell(news);
}

impl Args {
    /// `model` tunes from the recordings, and writes its result into the folder that it is given.
    pub fn run(&self, shared: &Shared<'_>, model: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (run_dir, state_dir) = (&self.place.run_dir, &self.state.state_dir);
        if shared.has_recordings && (self.live || self.list || self.revert || self.recover) {
            return Err(
                Kind::Usage.error("--live, --list, --revert and --recover take no recording")
            );
        }
        if self.list {
            return print(Catalogue);
        }
        if self.recover {
            return apply::recover(run_dir, Some(state_dir), &say);
        }
        if self.revert {
            interruption()?;
            return apply::revert(&Custody::take(run_dir, &say)?, state_dir, &say);
        }

        let has_work = shared.has_recordings || self.live || self.apply;
        let output = shared.output.filter(|_| has_work).ok_or_else(|| {
            Kind::Usage.error("give recordings or --live, and a folder for the result with -o")
        })?;
        let targets =
            Targets { config: self.config.as_deref(), sysctl_dir: &self.sysctl_dir, state_dir };
        if self.apply {
            targets.check()?;
        }
        if self.live {
            return self.try_live(shared, output, &targets);
        }
        if shared.has_recordings {
            // A model needs no root, and so may be unable to.
            let _ = apply::recover(run_dir, None, &say);
            model(output)?;
        }
        if self.apply {
            // It takes a moment, and is better finished than left.
            interruption()?;
            apply::apply(&Custody::take(run_dir, &say)?, output, &targets, &say)?;
        }
        Ok(())
    }

    fn limits(&self, trials: Option<usize>) -> Result<Limits> {
        let limits = Limits {
            slot: self.slot,
            duration: self.duration,
            pairs: trials.unwrap_or(usize::MAX),
            most_harm: self.max_harm,
            most_bulk_loss: self.max_bulk_loss,
        };
        // Two slots to a pair, and a few to learn the job's pace and to switch.
        let least_slots = 2 * LEAST_PAIRS as u32 + 3;
        let problem = if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.slot)
        {
            "--slot must be from 1s to 1h".to_owned()
        } else if self.duration < self.slot * least_slots {
            let least = format_duration(self.slot * least_slots);
            format!("--duration must hold {least_slots} slots, which is {least}, to confirm a gain")
        } else if limits.pairs < LEAST_PAIRS {
            format!("--trials must be {LEAST_PAIRS} or more, to confirm a gain")
        } else {
            return Ok(limits);
        };
        Err(Kind::Usage.error(problem))
    }

    fn try_live(&self, shared: &Shared<'_>, output: &Path, targets: &Targets<'_>) -> Result<()> {
        let (limits, run_dir) = (self.limits(shared.trials)?, &self.place.run_dir);
        let interrupted = interruption()?;
        let daemon = socket::status(run_dir);
        if !daemon.as_ref().is_err_and(|error| Kind::of(error) == Kind::Permission) {
            apply::recover(run_dir, Some(targets.state_dir), &say)?;
        }
        daemon?;
        let mut custody = Custody::take(run_dir, &say)?;
        let trials = Trials::prepare(&custody, &self.setting)?;
        let folder = Folder::prepare(output)?;

        let (count, most) = (trials.candidates.len(), format_duration(limits.duration));
        tell(format_args!("values to try: {count}, for at most {most}; Ctrl-C puts all back"));
        let mut meter = Meter::new(limits.duration)?;
        let outcome = trials.run(&mut custody, limits, shared.seed, &mut |progress| {
            meter.show(&progress);
            !interrupted.load(Relaxed)
        });
        meter.bar.finish_and_clear();

        let Outcome { review, halt } = outcome?;
        show(&review, shared.json).and(folder.write(&review))?;
        match halt {
            Some(Halt::Failed(error)) => Err(error.context("the trials ended early")),
            Some(Halt::Interrupted) if self.apply => bail!("interrupted, so nothing was applied"),
            _ if self.apply => apply::apply(&custody, output, targets, &say),
            _ => Ok(()),
        }
    }
}

struct Meter {
    bar: ProgressBar,
    duration: Duration,
    lines: u32,
}

impl Meter {
    fn new(duration: Duration) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {elapsed} {wide_msg}")?;
        Ok(Self { bar: ProgressBar::new(duration.as_secs()).with_style(style), duration, lines: 0 })
    }

    fn show(&mut self, &Progress { elapsed, on_trial }: &Progress<'_>) {
        let doing =
            on_trial.map_or("measuring without a change".into(), |one| format!("trying {one}"));
        if !std::io::stderr().is_terminal()
            && elapsed >= self.duration / PROGRESS_LINES * (self.lines + 1)
        {
            self.lines += 1;
            tell(format_args!("after {} s: {doing}", elapsed.as_secs()));
        }
        self.bar.set_message(doing);
        self.bar.set_position(elapsed.as_secs());
    }
}
