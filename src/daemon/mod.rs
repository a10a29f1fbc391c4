//! `viplane run`: threads and the control socket. Wiring only.
//!
//! ```text
//! main ── signals, reloads ──► control ◄── status requests ── socket
//!                                 │                              ▲
//! flows ── ring buffer, sweeps    ▼ events                 flow counts
//!    └──────────────────────► output ──► stdout
//! ```

mod control_loop;
mod flow_watch;
mod managed;
mod options;
mod output;
mod run;
pub mod socket;

pub use options::Options;
pub use run::run;

fn now() -> crate::control::Time {
    crate::control::Time::from_nanos(crate::host::monotonic_nanos())
}

fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<()>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(work)?)
}
