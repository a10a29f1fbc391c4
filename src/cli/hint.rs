use std::path::PathBuf;

use anyhow::Result;

use crate::daemon::socket::{self, HintRequest, Lifetime, Request};
use crate::policy::Hint;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    hint: Hint,
    /// The job's name [default: $VIPLANE_JOB, else $SLURM_JOB_ID, else the caller's one job]
    #[arg(long, global = true, value_name = "NAME")]
    job: Option<String>,
    /// How long the hint holds, such as 10m [default: by its kind]
    #[arg(long, global = true, value_name = "TIME")]
    lifetime: Option<Lifetime>,
    /// The folder for the daemon's sockets
    #[arg(long, global = true, value_name = "DIR", default_value = super::RUN_DIR)]
    run_dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let named = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
        let job = self.job.or_else(|| named("VIPLANE_JOB")).or_else(|| named("SLURM_JOB_ID"));
        let request = HintRequest { hint: self.hint, job, lifetime: self.lifetime, at: None };
        socket::ask(&self.run_dir, &Request::Hint(request)).map(drop)
    }
}
