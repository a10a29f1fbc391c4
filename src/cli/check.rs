use std::path::PathBuf;

use anyhow::{Context, Result};

use super::tell;
use crate::failure::Kind;
use crate::policy::Config;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The config file
    file: Option<PathBuf>,
    /// The config file, named as for `run`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let file = self.file.or(self.config).context("no file was named")?;
        let config = Config::load(&file, true)
            .and_then(|config| config.check_lanes(config.link_rate).map(|()| config))
            .map_err(|error| Kind::Config.error(error))?;
        let topology = config.topology.as_ref().map(|topology| {
            format!(", nodes: {}, switches: {}", topology.nodes().len(), topology.switches().len())
        });
        tell(format_args!(
            "{} is valid (rules: {}{})",
            file.display(),
            config.classifier.rules.rules.len(),
            topology.unwrap_or_default()
        ));
        Ok(())
    }
}
