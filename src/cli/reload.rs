use anyhow::Result;

use super::{RunDirArg, tell};
use crate::daemon::socket::{self, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let answer = socket::ask(&self.place.run_dir, &Request::Reload)?;
        tell(format_args!("the config is in force (rules: {})", answer["rules"]));
        Ok(())
    }
}
