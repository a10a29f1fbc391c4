use anyhow::Result;

use super::Query;
use crate::daemon::socket::Request;
use crate::report::Status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.query.show::<Status>(&Request::Status)
    }
}
