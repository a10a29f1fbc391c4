use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{PageFile, interruption, show, tell};
use crate::host::privilege::{self, Capability};
use crate::lab::Scenario;
use crate::lab::demo::Demo;

#[derive(clap::Args)]
pub struct Args {
    /// What to show; repeat it for several
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "egress")]
    scenario: Vec<Scenario>,
    /// Show all four scenarios
    #[arg(long, conflicts_with = "scenario")]
    all: bool,
    /// Also write the protected runs as a page, as `viplane report` does
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the comparison as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        privilege::require("demo", &[Capability::SysAdmin, Capability::NetAdmin])?;
        let interrupted = interruption()?;
        let page = self.report.as_deref().map(PageFile::prepare).transpose()?;
        let chosen = |scenario: &Scenario| self.all || self.scenario.contains(scenario);
        let demo = Demo::new(Scenario::ALL.into_iter().filter(chosen).collect());

        let total = demo.time();
        let style = ProgressStyle::with_template("{msg:44} {wide_bar} {percent:>3}%")?;
        let bar = ProgressBar::new(total.as_millis() as u64).with_style(style);
        let (started, mut shown) = (Instant::now(), None);
        let comparison = demo.run(|scenario, phase| {
            if shown.replace((scenario, phase)) != Some((scenario, phase)) {
                let message = format!("measuring {}: {}", scenario.name(), phase.description());
                if !std::io::stderr().is_terminal() {
                    tell(&message);
                }
                bar.set_message(message);
            }
            bar.set_position(started.elapsed().min(total).as_millis() as u64);
            !interrupted.load(Relaxed)
        });
        bar.finish_and_clear();

        let comparison = comparison?;
        show(&comparison, self.json)?;
        page.map_or(Ok(()), |page| page.write(&comparison.recording))
    }
}
