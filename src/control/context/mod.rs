//! The controller's second half: it knows where traffic goes and whose it is.
//!
//! ```text
//! hints ──► situation ──► terms ──► sharing ──► slices' ceilings, weights and lanes
//!           (one for      (what is     │ floors that are due
//!            the node)     promised)   ▼
//!                                   director ──► one controller for each path
//! ```

mod cause;
mod checkpoint;
mod director;
mod hearing;
mod job;
mod paths;
mod sharing;
mod situation;
mod slice;
mod telemetry;
mod terms;
mod weights;

pub use cause::{Context, Source};
pub use checkpoint::{Checkpoint, CheckpointState};
pub use director::{Directed, Director, PathOutcome};
pub use hearing::{Refusal, Said, Speaker};
pub use job::Job;
pub use paths::MAX_PATHS;
pub use situation::{JobChange, Layout, News, Progress, Situation};
pub use slice::{Detail, Slice, SliceDecision, SlicePlan, SliceSample};
pub(super) use terms::MOST_CLAIMED;
