use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::{StateDirArg, show, tell};
use crate::history::{self, Findings};

#[derive(clap::Args)]
pub struct Args {
    /// History files or folders, also of several nodes [default: this node's]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How far back to look, such as 2h [default: all of it]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state: StateDirArg,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let own = history::folder_in(&self.state.state_dir);
        if self.paths.is_empty() {
            ensure!(
                own.exists(),
                "there is no history in {}: run viplane with --history",
                own.display()
            );
            self.paths.push(own);
        }
        let mut records = Vec::new();
        for path in &self.paths {
            let torn = history::read(path, &mut |record| records.push(record))?;
            if torn > 0 {
                tell(format_args!(
                    "{}: lines that were cut short are left out: {torn}",
                    path.display()
                ));
            }
        }
        ensure!(!records.is_empty(), "that holds no records of a viplane history");
        let since = self.since.and_then(|span| SystemTime::now().checked_sub(span));
        show(&Findings::of(records, since.unwrap_or(SystemTime::UNIX_EPOCH))?, self.json)
    }
}
