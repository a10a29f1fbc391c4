//! What viplane says: events and status, as JSON and as tables. Fields are added, never changed.

mod event;
mod explanation;
mod flow;
mod flow_filter;
pub mod page;
mod rules;
mod stats;
mod status;
mod text;

pub use event::{BurstForecast, Envelope, Event, ReadyDevice, RuleChange, Warning};
pub use flow::{FlowEnds, FlowList, FlowReport, Verdict};
pub use flow_filter::FlowFilter;
pub use rules::{ListedRule, RuleList, RuleSource};
pub use stats::{LinkRate, RateSource, Traffic};
pub use status::{DeviceStatus, Status};
use text::{plain, write_table};

/// Milliseconds, to the microsecond.
pub fn millis(span: std::time::Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
