//! Tests that need no privilege: the controller and the kernel's arithmetic on a virtual clock,
//! and the commands that only read files.

mod any_input;
mod director;
mod files;
mod fuzz;
mod hints;
mod history;
mod link;
mod profile_counters;
mod profile_flame;
mod profile_trace;
mod simulator;
mod ticks;
mod topology;
mod tune;

use proptest::test_runner::{Config, RngSeed};

/// Seeded, so that a failure repeats.
fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
