//! RDMA's counters: a report for each port, and the load that viplane's programs cannot see.

mod counters;
mod meter;
mod odometer;
mod priority;
mod report;
mod statistics;
mod sysfs;
mod tap;
#[cfg(test)]
mod tests;
mod wiring;

pub use crate::policy::RdmaSettings;
pub use meter::Meter;
pub use report::PortReport;
pub use statistics::{Ethtool, StatisticsSource};
