use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::{RunDirArg, interruption, tell};
use crate::failure::Kind;
use crate::tune::recording::{Ending, Recorder};

#[derive(clap::Args)]
pub struct Args {
    /// How long to record, such as 10m. Ctrl-C ends it early, and keeps what was recorded
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.duration.is_zero() {
            return Err(Kind::Usage.error("--duration must be more than 0"));
        }
        let (name, interrupted) = (self.output.display(), interruption()?);
        // First, so that an older recording stays if there is no daemon.
        let recorder = Recorder::connect(&self.place.run_dir)?;

        let bar = ProgressBar::new(self.duration.as_secs());
        let record = |file| {
            recorder.run(file, self.duration, |recorded| {
                bar.set_position(recorded.as_secs());
                !interrupted.load(Relaxed)
            })
        };
        let ending = File::create(&self.output).map_err(Into::into).and_then(record);
        bar.finish_and_clear();

        let Ending { length, bursts, lost_daemon } =
            ending.with_context(|| format!("cannot write {name}"))?;
        let kept = format!("{name} holds {:.1} s, with {bursts} bursts", length.as_secs_f64());
        if let Some(error) = lost_daemon {
            return Err(error.context(format!("{kept}, and ends early")));
        }
        tell(kept);
        if bursts == 0 {
            tell(
                "warning: `tune` needs bursts: record beside a job that `viplane flows` shows as vip",
            );
        }
        Ok(())
    }
}
