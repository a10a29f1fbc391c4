//! Small fabrics and workloads, for the demo, the tests and the benchmarks.
//!
//! The namespaces have no names and no route out, and last only as long as this process holds
//! them, so even a kill leaves none behind.

pub mod baseline;
mod collective;
mod daemon;
pub mod demo;
mod fabric;
mod netns;
mod requests;
mod scenario;
mod score;
mod transfer;
mod wiring;

pub use collective::{Collective, Step};
pub use daemon::Daemon;
pub use fabric::{Fabric, Host, IFACE, Link, OwnLink, Side};
pub use netns::Netns;
pub use requests::Requests;
pub use scenario::{Scenario, Stage};
pub use score::{LinkMeter, Spread};
pub use transfer::Transfer;
