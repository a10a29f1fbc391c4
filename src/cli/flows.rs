use anyhow::Result;

use super::Query;
use crate::daemon::socket::Request;
use crate::report::{FlowFilter, FlowList};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FlowFilter,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.query.show::<FlowList>(&Request::Flows(self.filter))
    }
}
