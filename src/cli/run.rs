use anyhow::Result;

use super::RunDirArg;
use crate::daemon;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: daemon::Options,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        daemon::run(&self.options, &self.place.run_dir)
    }
}
