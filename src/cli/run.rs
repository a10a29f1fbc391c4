use anyhow::Result;

use super::{RunDirArg, StateDirArg, tell};
use crate::daemon;
use crate::tune::apply::recover;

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
        let (run_dir, state_dir) = (&self.place.run_dir, &self.state.state_dir);
        // What a killed tuner left is no reason to leave the job unprotected.
        if let Err(error) = recover(run_dir, Some(state_dir), &|news| tell(news)) {
            tell(format_args!("{error:#}"));
        }
        daemon::run(&self.options, run_dir, state_dir)
    }
}
