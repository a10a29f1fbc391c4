//! What viplane says: events and status, as JSON and as tables. Fields are added, never changed.

mod context;
mod event;
mod explanation;
mod flow;
mod flow_filter;
pub mod metrics;
pub mod page;
mod rules;
pub mod schema;
mod stats;
mod status;
mod text;
mod trend;

pub use context::{CheckpointStatus, JobStatus, PathStatus, TopologyStatus};
pub use event::{BurstForecast, Envelope, Event, ReadyDevice, RuleChange, Warning};
pub use flow::{FlowEnds, FlowList, FlowReport, Verdict};
pub use flow_filter::FlowFilter;
pub use rules::{ListedRule, RuleList, RuleSource};
pub use stats::{Fabric, JobStats, LinkRate, RateSource, StepTimes, Traffic};
pub use status::{DeviceStatus, NextBurst, Status};
pub use text::{plain, write_table};
pub use trend::Trend;

/// Milliseconds, to the microsecond.
pub fn millis(span: std::time::Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
