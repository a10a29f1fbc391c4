//! What a decision was made from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::policy::Phase;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Context {
    pub source: Source,
    pub job: Option<String>,
    pub phase: Option<Phase>,
    /// The policy's name.
    pub policy: Option<String>,
    /// The nearest tier that it concerns.
    pub tier: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The bursts and queues that were measured.
    #[default]
    Traffic,
    /// A lane's floor or ceiling.
    Config,
    Topology,
    Policy,
    /// A job's phase, a burst that it announced, or its weight.
    Hint,
    /// A checkpoint that must be written by a deadline.
    Deadline,
    Urgent,
    /// A collector's report of a switch.
    Telemetry,
    Rdma,
}

impl Context {
    pub(super) fn from(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    pub(super) fn of_job(self, job: Option<&Job>) -> Self {
        Self { job: job.map(|job| job.name.clone()), phase: job.and_then(Job::phase), ..self }
    }
}
