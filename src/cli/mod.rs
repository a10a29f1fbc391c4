//! The command line, one file for each subcommand.

mod check;
mod collect;
mod completions;
mod demo;
mod detach;
mod doctor;
mod events;
mod explain;
mod flows;
mod hint;
mod manual;
mod page_file;
mod pause;
mod profile;
mod query;
mod record;
mod reload;
mod report;
mod rule;
mod run;
mod schema;
mod status;
mod stop;
mod top;
mod topology;
mod trial;
mod tune;
mod why;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use clap::{Parser, Subcommand};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::failure::Kind;
use page_file::PageFile;
use query::Query;

const RUN_DIR: &str = "/run/viplane";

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
    /// Watch the lanes, the flows and the forecast in a terminal
    Top(top::Args),
    /// Follow a running viplane's events, as JSON lines
    Events(events::Args),
    /// List the flows, with their lanes, reasons, rates and owners
    Flows(flows::Args),
    /// Say why a live flow is in its lane, or where a capture's flows would go
    Explain(explain::Args),
    /// Add, remove or list the rules of a running viplane
    #[command(subcommand)]
    Rule(rule::Args),
    /// Tell a running viplane what a job is doing, or how congested a switch is
    Hint(hint::Args),
    /// Poll Prometheus for how congested a switch is, and tell a running viplane
    Collect(collect::Args),
    /// Have a running viplane read its config again
    Reload(reload::Args),
    /// Stop all delaying, marking and rewriting at once, also if the daemon hangs
    Pause(pause::Pause),
    /// End a pause
    Resume(pause::Resume),
    /// Stop a running viplane, and wait until it has ended
    Stop(stop::Args),
    /// Say from the history when steps were slow, where, and why
    Why(why::Args),
    /// Turn shaping on and off beside a running job, and say what it gains
    Trial(trial::Args),
    /// Draw flame graphs of a job, and rank what it and its GPUs waited for
    Profile(profile::Args),
    /// Look for better settings, and apply or revert them
    Tune(tune::Args),
    /// Record the job's bursts, the lanes and the node's pressure, for `tune`
    Record(record::Args),
    /// Show the cluster's switches, or the path to a peer
    Topology(topology::Args),
    /// Check whether this host can run viplane, and what would get in its way
    Doctor(doctor::Args),
    /// Print the JSON Schema of the config or of some output
    Schema(schema::Args),
    /// Print a shell's completions
    Completions(completions::Args),
    /// Write the man pages into a folder
    Manual(manual::Args),
    /// Check a config file and its drop-ins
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
    #[arg(long, value_name = "DIR", default_value = RUN_DIR)]
    run_dir: PathBuf,
}

#[derive(clap::Args)]
struct StateDirArg {
    /// The folder for what outlasts a reboot: the history, and a lasting pause
    #[arg(long, value_name = "DIR", default_value = "/var/lib/viplane")]
    state_dir: PathBuf,
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => args.run(),
        Command::Status(args) => args.run(),
        Command::Flows(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Rule(args) => args.run(),
        Command::Hint(args) => args.run(),
        Command::Collect(args) => args.run(),
        Command::Reload(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Events(args) => args.run(),
        Command::Pause(args) => args.run(),
        Command::Resume(args) => args.run(),
        Command::Stop(args) => args.run(),
        Command::Why(args) => args.run(),
        Command::Trial(args) => args.run(),
        Command::Profile(args) => args.run(),
        Command::Tune(args) => args.run(),
        Command::Record(args) => args.run(),
        Command::Topology(args) => args.run(),
        Command::Doctor(args) => args.run(),
        Command::Schema(args) => args.run(),
        Command::Completions(args) => args.run(),
        Command::Manual(args) => args.run(),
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

/// As one line of JSON, or for people.
fn show(result: &(impl serde::Serialize + std::fmt::Display), json: bool) -> Result<()> {
    if json { print(serde_json::to_string(result)? + "\n") } else { print(result) }
}

/// Set by SIGINT, SIGTERM and SIGHUP, for commands that have something to put back. Under nohup
/// SIGHUP stays ignored, also for a command that is then started.
fn interruption() -> Result<&'static AtomicBool> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: this installs no handler, and the old one is only compared.
    let ignore_hangups = || unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) };
    let was_ignored = matches!(ignore_hangups()?, SigHandler::SigIgn);
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;
    if was_ignored {
        ignore_hangups()?;
    }
    Ok(&INTERRUPTED)
}

fn tell_of_torn_lines(name: &str, lines: &[usize]) {
    for line in lines {
        tell(format_args!("{name}:{line}: the line is cut short, and was left out"));
    }
}

/// A message for people. Unlike `eprintln!`, it survives a closed stderr.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "viplane: {message}");
}
