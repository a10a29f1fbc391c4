//! viplane keeps a training job's collectives as fast as they are on an idle network, and gives
//! checkpoints and dataset reads all that is left.
//!
//! The product is the `viplane` command. The modules below serve its binary, tests and
//! benchmarks; they are not an interface for other crates.

pub use cli::main;

mod cli;
mod collect;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod daemon;
#[doc(hidden)]
pub mod datapath;
mod doctor;
mod failure;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod lab;
mod owners;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod profile;
#[doc(hidden)]
pub mod rdma;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod report;
mod trial;
#[doc(hidden)]
pub mod tune;
