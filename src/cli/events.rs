use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use serde_json::Value;

use super::RunDirArg;
use crate::daemon::socket::{self, Request};
use crate::failure::Kind;
use crate::policy::Lane;
use crate::report::schema;

#[derive(clap::Args)]
pub struct Args {
    /// Only events of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = event_type)]
    types: Vec<String>,
    /// Only events about these devices
    #[arg(long, value_name = "IF", value_delimiter = ',')]
    iface: Vec<String>,
    /// Only events about this lane
    #[arg(long)]
    lane: Option<Lane>,
    /// End after this many
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    place: RunDirArg,
}

fn event_type(text: &str) -> Result<String, String> {
    let (known, wanted) = (schema::event_types(), text.to_lowercase().replace('-', "_"));
    if known.contains(&wanted) {
        Ok(wanted)
    } else {
        Err(format!("the types are {}", known.join(", ")))
    }
}

impl Args {
    fn admits(&self, event: &Value) -> bool {
        let is_among = |key: &str, wanted: &[String]| {
            wanted.is_empty() || wanted.iter().any(|one| event[key] == *one)
        };
        is_among("type", &self.types)
            && is_among("iface", &self.iface)
            && self.lane.is_none_or(|lane| event["lane"] == lane.name())
    }

    pub fn run(self) -> Result<()> {
        let (_, daemon) = socket::converse(&self.place.run_dir, &Request::Events)?;
        daemon.get_ref().set_read_timeout(None)?;
        let (mut lines, mut printed) = (daemon.lines().map_while(Result::ok), 0);
        while Some(printed) != self.count {
            let event = lines
                .next()
                .and_then(|line| Some((serde_json::from_str::<Value>(&line).ok()?, line)));
            let (event, line) =
                event.ok_or_else(|| Kind::Unavailable.error("viplane has gone without a stop"))?;
            // A gap may have held any kind of event, so it is always told.
            if self.admits(&event) || event["code"] == "events_dropped" {
                printed += usize::from(self.admits(&event));
                match writeln!(io::stdout(), "{line}") {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                    written => written.context("cannot print the events")?,
                }
            }
            if event["type"] == "stopped" {
                break;
            }
        }
        Ok(())
    }
}
