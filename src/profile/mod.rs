//! `viplane profile`: where a job's threads and GPUs spent their time, and what they waited for.

pub mod counters;
pub mod flame;
pub mod graph;
pub mod live;
pub mod summary;
mod symbols;
pub mod trace;
mod waits;
