use std::time::{Duration, Instant};

use anyhow::Result;

use super::Query;
use crate::daemon::socket::Request;
use crate::failure::Kind;
use crate::report::Status;

const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Wait until a viplane is ready, for at most this long
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "60s", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let started = Instant::now();
        loop {
            match self.query.show::<Status>(&Request::Status) {
                Err(error)
                    if Kind::of(&error) == Kind::Unavailable
                        && Some(started.elapsed()) < self.wait =>
                {
                    std::thread::sleep(RETRY_AFTER)
                }
                shown => return shown,
            }
        }
    }
}
