//! The flags and the printing of commands that ask the daemon something.

use std::fmt::Display;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::{RunDirArg, print};
use crate::daemon::socket::{self, Request};

#[derive(clap::Args)]
pub struct Query {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub place: RunDirArg,
}

impl Query {
    pub fn show<T: DeserializeOwned + Display>(&self, request: &Request) -> Result<()> {
        let answer = socket::ask_for_text(&self.place.run_dir, request)?;
        if self.json { print(answer) } else { print(Self::parse::<T>(&answer)?) }
    }

    pub fn parse<T: DeserializeOwned>(answer: &str) -> Result<T> {
        serde_json::from_str(answer).context("the daemon is of another version: use --json")
    }
}
