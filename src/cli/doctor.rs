use std::path::PathBuf;

use anyhow::Result;

use super::show;
use crate::daemon::load_config;
use crate::doctor::{Diagnosis, Level};
use crate::failure::Kind;
use crate::host::privilege;

#[derive(clap::Args)]
pub struct Args {
    /// A device or a pattern, as for `run` [default: the config's, else the default route's]
    #[arg(long, value_name = "IF")]
    iface: Vec<String>,
    /// The config file [default: /etc/viplane/viplane.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = load_config(self.config.as_deref())?;
        let diagnosis =
            Diagnosis::make(if self.iface.is_empty() { &config.ifaces } else { &self.iface })?;
        show(&diagnosis, self.json)?;
        privilege::require("doctor", &privilege::FOR_SHAPING)?;
        match diagnosis.level {
            Level::Fail => {
                Err(Kind::Unavailable
                    .error("viplane cannot run here until what fails is put right"))
            }
            _ => Ok(()),
        }
    }
}
