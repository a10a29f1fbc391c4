//! Abuse and time: does traffic survive, and does the daemon stay the same size?
//! Start it with scripts/bench. A case fails, and gives no figures, if what must hold does not.

mod chaos;
#[path = "../figures.rs"]
mod figures;
mod reactions;
#[path = "../fabric/rig.rs"]
#[allow(dead_code, reason = "it serves other benchmarks too")]
mod rig;
mod soak;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;

use figures::{Figures, Setting};
use rig::Rig;

const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Case {
    /// How soon a pause, a freeze and a new device take effect
    Reactions,
    /// 200 kills, freezes, restarts, reloads and link flaps under load
    Chaos,
    /// 20 minutes of flow churn
    Soak,
}

impl figures::Case for Case {
    const RUNS: &str = "1";

    fn suits(self, in_guest: bool) -> bool {
        !in_guest || matches!(self, Self::Reactions)
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        let rig = Rig::new(setting)?;
        match self {
            Self::Reactions => reactions::run(&rig),
            Self::Chaos => chaos::run(rig),
            Self::Soak => soak::run(rig),
        }
    }
}
