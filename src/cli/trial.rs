use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use super::{Query, interruption, show, tell};
use crate::failure::Kind;
use crate::trial::{LEAST_PAIRS, Trial};

#[derive(clap::Args)]
pub struct Args {
    /// How long shaping stays on or off, from 1s to 1h. Give every node of the job the same
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    slot: Duration,
    /// How long to measure. Ctrl-C ends it early, with the result so far
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if !(1..=3600).contains(&self.slot.as_secs()) {
            return Err(Kind::Usage.error("--slot must be from 1s to 1h"));
        }
        let pairs = self.duration.div_duration_f64(2 * self.slot).min(u32::MAX.into()) as u64;
        if pairs < LEAST_PAIRS as u64 {
            return Err(Kind::Usage
                .error(format!("--duration must hold {} slots or more", 2 * LEAST_PAIRS)));
        }
        let interrupted = interruption()?;
        tell(format_args!("measuring {pairs} pairs of slots; run this on every node of the job"));
        let bar = ProgressBar::new(pairs);
        let comparison =
            Trial { run_dir: &self.query.place.run_dir, slot: self.slot, pairs }.run(|done| {
                bar.set_position(done as u64);
                !interrupted.load(Relaxed)
            });
        bar.finish_and_clear();
        show(&comparison?, self.query.json)
    }
}
