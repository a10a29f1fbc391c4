use std::io;

use anyhow::{Context, Result};

use super::{RunDirArg, tell};
use crate::daemon::socket::{self, Request};

#[derive(clap::Args)]
pub struct Args {
    /// Leave the programs, qdiscs, flows and live rules in place, for the next `run` to adopt
    #[arg(long)]
    for_upgrade: bool,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if !socket::is_listening(&self.place.run_dir) {
            tell("no viplane is running");
            return Ok(());
        }
        let (_, daemon) = socket::converse(
            &self.place.run_dir,
            &Request::Stop { for_upgrade: self.for_upgrade },
        )?;
        io::read_to_string(daemon).map(drop).context("viplane has not ended")
    }
}
