//! Samples and the time in, a plan and its reasons out. No I/O and no clock, so that it runs the
//! same against a kernel and against a simulated link.

mod bursts;
mod capacity;
pub mod context;
mod controller;
mod demand;
mod floor;
mod forecast;
mod outlook;
mod plan;
mod sample;
mod steps;
mod time;

pub use bursts::Burst;
pub use controller::{Controller, Outcome, Settings};
pub use forecast::Forecast;
pub use outlook::{Announced, Outlook};
pub use plan::{Decision, LanePlan, Plan, Reason, Steering, Window};
pub use sample::{FabricSample, LaneSample, Sample};
pub use steps::Steps;
pub use time::Time;
