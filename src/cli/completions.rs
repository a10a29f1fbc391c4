use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, print};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "viplane", &mut script);
        print(String::from_utf8(script)?)
    }
}
