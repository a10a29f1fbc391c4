//! `viplane tune` on real recordings, judged by real runs that it never saw.
//! Start it with scripts/bench.

#[allow(dead_code, reason = "it has no case for the guest")]
#[path = "../figures.rs"]
mod figures;
mod hour;
mod recordings;
mod search;
mod verify;
mod workload;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;
use clap::ValueEnum;

use figures::{Figures, Setting};
use workload::Workload;

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Case {
    /// Record, tune and verify: 15 ms of compute and 1 MB, beside a checkpoint
    Short,
    /// 150 ms ± 40% and 6 MB, beside a dataset read
    Long,
    /// 50 ms and 1.5 MB, beside a checkpoint, through a 250 KB buffer at half the stated rate
    Shallow,
    /// CMA-ES against random search, on the latest recordings of those three
    Search,
    /// The time to tune an hour's recording
    Hour,
}

impl figures::Case for Case {
    const RUNS: &str = "1";

    /// PyTorch is too heavy for the guest.
    fn suits(self, in_guest: bool) -> bool {
        !in_guest
    }

    fn run(self, Setting { congestion, .. }: Setting) -> Result<Figures> {
        match self {
            Self::Short => verify::run(Workload::Short, congestion),
            Self::Long => verify::run(Workload::Long, congestion),
            Self::Shallow => verify::run(Workload::Shallow, congestion),
            Self::Search => search::run(congestion),
            Self::Hour => hour::run(congestion),
        }
    }
}
