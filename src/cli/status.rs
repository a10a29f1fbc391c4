use anyhow::{Context, Result};

use super::{RunDirArg, print};
use crate::daemon::socket::{self, Request};
use crate::report::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let answer = socket::ask(&self.place.run_dir, &Request::Status)?;
        if self.json {
            return print(format_args!("{answer}\n"));
        }
        let status = serde_json::from_value::<Status>(answer);
        print(status.context("the daemon is of another version: use --json")?)
    }
}
