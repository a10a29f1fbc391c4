//! `viplane run`: threads and the control socket. Wiring only.
//!
//! ```text
//! main ── signals ──┬─► service ──► control ──┐
//! socket ─ requests ┘      │                  ├─► output ──► stdout
//!                      rulebook               │
//! ring buffer ──► news ───────────────────────┘
//!                  └─► owners ──► flow table ◄── house: sweeps, lifetimes, silent flows
//! ```

mod control_loop;
mod flow_desk;
mod flow_watch;
mod managed;
mod options;
mod output;
mod rulebook;
mod run;
mod service;
pub mod socket;

pub use options::{Options, load_config};
pub use run::run;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn now() -> crate::control::Time {
    crate::control::Time::from_nanos(crate::host::monotonic_nanos())
}

fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<()>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(work)?)
}
