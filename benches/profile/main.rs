//! What `viplane profile` costs a job, and what a large trace costs it. Start it with scripts/bench.

mod big_trace;
#[allow(dead_code, reason = "no case runs in a guest")]
#[path = "../figures.rs"]
mod figures;
mod overhead;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;
use clap::ValueEnum;

use figures::{Figures, Setting};

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Training,
    Launches,
    Trace,
}

impl figures::Case for Case {
    const RUNS: &str = "5";

    /// An emulator's costs are not a machine's.
    fn suits(self, in_guest: bool) -> bool {
        !in_guest
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        match self {
            Self::Training => overhead::training(setting),
            Self::Launches => overhead::launches(),
            Self::Trace => big_trace::run(),
        }
    }
}
