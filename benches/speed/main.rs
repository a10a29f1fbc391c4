//! What viplane costs, beside the alternatives. Start it with scripts/bench.
//!
//! The guest's clock advances a nanosecond for each instruction, so its times are counts.

#[path = "../by_hand.rs"]
mod by_hand;
mod daemon;
#[path = "../figures.rs"]
mod figures;
#[path = "../../tests/packets/frame.rs"]
mod frame;
mod growth;
mod packet;
#[path = "../../tests/packets/rig.rs"]
#[allow(dead_code, reason = "it serves the tests too")]
mod rig;
mod rounds;
mod scaling;
mod stopwatch;
mod veth;
#[path = "../../tests/packets/wire.rs"]
mod wire;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;

use figures::{Figures, Setting};

const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Case {
    /// Each program and path, beside an empty program and a minimal EDT limiter
    Packet,
    /// 1 to 10,000 rules, and 1 to 100,000 flows
    Growth,
    /// Two CPUs that send in one lane
    Scaling,
    /// Large TCP sends and small datagrams over a veth that nothing limits
    Veth,
    /// Instructions for each byte while shaping
    Shaping,
    /// The rate under a ceiling
    Ceiling,
    /// The daemon's start, CPU time and memory
    Daemon,
}

impl figures::Case for Case {
    fn suits(self, in_guest: bool) -> bool {
        match self {
            Self::Packet | Self::Veth | Self::Daemon => true,
            Self::Growth | Self::Scaling => !in_guest,
            Self::Shaping | Self::Ceiling => in_guest,
        }
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        match self {
            Self::Packet => packet::run(setting),
            Self::Growth => growth::run(),
            Self::Scaling => scaling::run(),
            Self::Veth => veth::unlimited(setting),
            Self::Shaping => veth::shaping(setting),
            Self::Ceiling => veth::ceilings(setting),
            Self::Daemon => daemon::run(setting),
        }
    }
}
