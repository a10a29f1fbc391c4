use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{PageFile, tell_of_torn_lines};
use crate::failure::Kind;
use crate::report::page::Recording;

#[derive(clap::Args)]
pub struct Args {
    /// What `viplane run` printed; - reads stdin
    events: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let name = self.events.display().to_string();
        let events = self.events.canonicalize().ok();
        if events.is_some() && events == self.output.canonicalize().ok() {
            return Err(Kind::Usage.error(format!("the page would overwrite {name}")));
        }
        let page = PageFile::prepare(&self.output)?;
        let recording = if self.events == Path::new("-") {
            Recording::read(io::stdin().lock(), "stdin")?
        } else {
            let file = File::open(&self.events).with_context(|| format!("cannot open {name}"))?;
            Recording::read(BufReader::new(file), &name)?
        };
        tell_of_torn_lines(&name, &recording.torn_lines);
        page.write(&recording)
    }
}
