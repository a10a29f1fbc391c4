//! A bounded record on disk of how the job and the lanes fared, and what it says about slow steps.

mod record;
mod store;
mod why;

pub use record::{Record, Stamp, Tally};
pub use store::{Writer, folder_in, read};
pub use why::Findings;
