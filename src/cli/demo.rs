use std::io::IsTerminal;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{print, tell};
use crate::host::privilege::{self, Capability};
use crate::lab::demo::{self, Phase};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// Print the comparison as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        privilege::require("demo", &[Capability::SysAdmin, Capability::NetAdmin])?;
        ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?;

        let total = Phase::TIME * Phase::ALL.len() as u32;
        let style = ProgressStyle::with_template("{msg:34} {wide_bar} {percent:>3}%")?;
        let bar = ProgressBar::new(total.as_millis() as u64).with_style(style);
        let (started, mut shown) = (Instant::now(), None);
        let comparison = demo::run(|phase| {
            if shown.replace(phase) != Some(phase) {
                let message = format!("measuring {}", phase.description());
                if !std::io::stderr().is_terminal() {
                    tell(&message);
                }
                bar.set_message(message);
            }
            bar.set_position(started.elapsed().min(total).as_millis() as u64);
            !INTERRUPTED.load(Relaxed)
        });
        bar.finish_and_clear();

        let comparison = comparison?;
        if self.json {
            return print(format_args!("{}\n", serde_json::to_string(&comparison)?));
        }
        print(comparison)
    }
}
