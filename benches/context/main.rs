//! What a topology and hints are worth: each case with its feature on and off, on fresh fabrics.
//! Start it with scripts/bench.

mod ddp;
mod deadline;
#[path = "../figures.rs"]
mod figures;
mod racks;
#[path = "../fabric/rig.rs"]
mod rig;
mod weights;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use viplane::lab::Daemon;

use figures::{Figures, Setting};

const WARM_UP: Duration = Duration::from_secs(3);

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    Racks,
    Deadline,
    Weights,
    Ddp,
}

impl figures::Case for Case {
    const CONGESTION: &str = "cubic,bbr";

    /// PyTorch is too heavy for the guest.
    fn suits(self, in_guest: bool) -> bool {
        !in_guest || self != Self::Ddp
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        match self {
            Self::Racks => racks::run(setting),
            Self::Deadline => deadline::run(setting),
            Self::Weights => weights::run(setting),
            Self::Ddp => ddp::run(setting),
        }
    }
}

fn hint(daemon: &Daemon, job: &str, hint: Value) -> Result<()> {
    daemon.ask(json!({ "request": "hint", "job": job, "hint": hint })).map(drop)
}
