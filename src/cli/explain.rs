use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Query, print, tell};
use crate::daemon::load_config;
use crate::daemon::socket::{self, Request};
use crate::failure::Kind;
use crate::host::privilege;
use crate::policy::Peer;
use crate::replay::{Capture, Replayed, replay};
use crate::report::{FlowFilter, FlowList};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FlowFilter,
    /// Run this pcap or pcapng capture through the programs, with no daemon; - is stdin
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// The config to try on the capture [default: /etc/viplane/viplane.toml, if it exists]
    #[arg(long, value_name = "FILE", requires = "pcap")]
    config: Option<PathBuf>,
    /// The addresses of the node that the capture is from [default: as it says, else who speaks first]
    #[arg(long, value_name = "PREFIX", value_delimiter = ',', requires = "pcap")]
    local: Vec<Peer>,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(file) = &self.pcap {
            return self.explain_capture(file);
        }
        if self.filter.ends.is_empty() && self.filter.lane.is_none() {
            return Err(Kind::Usage.error(
                "name a flow by one or both of its ends, as `viplane flows` shows them, or give --pcap",
            ));
        }
        let answer =
            socket::ask_for_text(&self.query.place.run_dir, &Request::Explain(self.filter))?;
        let list: FlowList = Query::parse(&answer)?;
        print(if self.query.json { answer } else { list.explanations() })?;
        ensure!(
            list.total > 0,
            "no flow matches: `viplane flows` lists those that were lately seen"
        );
        Ok(())
    }

    fn explain_capture(&self, file: &Path) -> Result<()> {
        let config = load_config(self.config.as_deref())?;
        let open = || {
            let source: Box<dyn Read + Send> = if file == Path::new("-") {
                Box::new(io::stdin())
            } else {
                Box::new(File::open(file)?)
            };
            Capture::open(source)
        };
        let capture = open().with_context(|| format!("cannot read {}", file.display()))?;
        privilege::require("explain --pcap", &privilege::FOR_SHAPING)?;

        let local = self.local.iter().map(|peer| peer.0).collect();
        let Replayed { flows, notes, damage } = replay(capture, &config, local, &self.filter)?;
        print(if self.query.json {
            serde_json::to_string(&flows)? + "\n"
        } else {
            flows.explanations()
        })?;
        notes.into_iter().for_each(tell);
        if let Some(damage) = damage {
            bail!("{}: {damage}; the flows up to there are shown", file.display());
        }
        if flows.total == 0 {
            tell("no flow in the capture matches");
        }
        Ok(())
    }
}
