//! The command line, one file for each subcommand.

mod check;
mod demo;
mod detach;
mod explain;
mod flows;
mod page_file;
mod query;
mod reload;
mod report;
mod rule;
mod run;
mod status;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::failure::Kind;
use page_file::PageFile;
use query::Query;

/// Keeps a training job's collectives fast beside checkpoints and dataset reads
#[derive(Parser)]
#[command(name = "viplane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Classify and shape traffic until stopped, printing events as JSON lines
    Run(run::Args),
    /// Show what a running viplane is doing
    Status(status::Args),
    /// List the flows, with their lanes, reasons, rates and owners
    Flows(flows::Args),
    /// Say why a live flow is in its lane, or where a capture's flows would go
    Explain(explain::Args),
    /// Add, remove or list the rules of a running viplane
    #[command(subcommand)]
    Rule(rule::Args),
    /// Have a running viplane read its config again
    Reload(reload::Args),
    /// Check a config file
    Check(check::Args),
    /// Restore the host after a viplane that did not stop cleanly
    Detach(detach::Args),
    /// Turn a recorded event stream into a page of charts
    Report(report::Args),
    /// Show what viplane does, on a small fabric in namespaces of its own
    Demo(demo::Args),
}

#[derive(clap::Args)]
struct RunDirArg {
    /// The folder for the daemon's control socket and journal
    #[arg(long, value_name = "DIR", default_value = "/run/viplane")]
    run_dir: PathBuf,
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => args.run(),
        Command::Status(args) => args.run(),
        Command::Flows(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Rule(args) => args.run(),
        Command::Reload(args) => args.run(),
        Command::Check(args) => args.run(),
        Command::Detach(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Demo(args) => args.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("{error:#}"));
            ExitCode::from(Kind::of(&error) as u8)
        }
    }
}

/// A command's result. A reader that has seen enough, such as `head`, is no failure.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match write!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A message for people. Unlike `eprintln!`, it survives a closed stderr.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "viplane: {message}");
}
