//! What viplane says: events and status, as JSON and as tables. Fields are added, never changed.

mod event;
pub mod page;
mod stats;
mod status;

pub use event::{BurstForecast, Envelope, Event, ReadyDevice, Warning};
pub use stats::{LinkRate, RateSource, Traffic};
pub use status::{DeviceStatus, Status};

/// Milliseconds, to the microsecond.
pub fn millis(span: std::time::Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
