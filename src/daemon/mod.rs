//! `viplane run`: threads and the control socket. Wiring only.
//!
//! ```text
//! main ─── signals, link news ──► keeper ──► devices ◄── control ──┐
//! socket, metrics ── requests ──► service ───┘                     ├─► output ─┬─► stdout
//!                                    └─► rulebook                  │           ├─► followers
//! ring buffer ──► news ────────────────────────────────────────────┘           └─► history
//!                  └─► owners ──► flow table ◄── house: sweeps, lifetimes, silent flows
//! hints, topology, rdma ──► the situation ──► control; the first two also ──► rulebook
//! ```

mod bell;
mod connections;
mod control_loop;
mod decisions;
mod flow_desk;
mod flow_watch;
mod health;
mod hints;
mod keeper;
mod managed;
mod metrics_server;
mod options;
mod output;
mod rdma_watch;
mod recorder;
mod rulebook;
mod run;
mod saved_jobs;
mod saved_rules;
mod server;
mod service;
pub mod socket;
mod stray;
mod topology_watch;
mod tuning;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use options::{DEFAULT_CONFIG, Options, load_config};
pub use run::run;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn now() -> crate::control::Time {
    crate::control::Time::from_nanos(crate::host::monotonic_nanos())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The threads change nothing on the host by themselves, and end with the process.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(work).map(drop)?)
}
