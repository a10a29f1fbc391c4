use anyhow::Result;

use super::{RunDirArg, StateDirArg};
use crate::daemon;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: daemon::Options,
    #[command(flatten)]
    place: RunDirArg,
    #[command(flatten)]
    state: StateDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        daemon::run(&self.options, &self.place.run_dir, &self.state.state_dir)
    }
}
