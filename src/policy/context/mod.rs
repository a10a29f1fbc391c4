//! What jobs say of themselves, and what the operator makes depend on that.

mod hint;
mod job;
mod policy;

pub use hint::{Hint, Phase, Span};
pub use job::{JobScope, JobScopes, MAX_JOBS, Weight};
pub use policy::Policy;
