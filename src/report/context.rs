//! What status and events say of jobs, uplinks and the topology.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stats::Fabric;
use super::{Event, millis, plain};
use crate::control::context::{Checkpoint, Job, News};
use crate::control::{Decision, Time};
use crate::policy::{PerDirection, Phase, Rate};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    pub name: String,
    /// Who may speak for it, besides root.
    pub uid: Option<u32>,
    pub cgroup: Option<String>,
    /// It has all the traffic that no other job has.
    pub whole_node: bool,
    pub weight: u8,
    pub phase: Option<Phase>,
    pub checkpoint: Option<CheckpointStatus>,
    pub expires_in_s: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointStatus {
    pub bytes: Option<u64>,
    pub written_bytes: u64,
    pub urgent: bool,
    pub elapsed_ms: f64,
    /// From its beginning.
    pub deadline_ms: Option<f64>,
    /// What the rest needs, on the wire.
    pub needed_bps: Option<Rate>,
}

/// An uplink that is thinner than all before it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathStatus {
    /// The nearest tier that lies beyond it.
    pub tier: u8,
    pub link_rate_bps: Option<Rate>,
    pub fabric: PerDirection<Fabric>,
    /// Of the bulk that crosses it.
    pub decisions: PerDirection<Option<Decision>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopologyStatus {
    /// Whether this node was found in it. If not, every peer is in tier 0.
    pub placed: bool,
    /// The addresses and prefixes that it knows.
    pub peers: usize,
    /// That of every other address.
    pub farthest_tier: u8,
    /// The names that have no address, so far.
    pub unresolved: usize,
}

impl JobStatus {
    pub fn of(job: &Job, weight: u8, now: Time) -> Self {
        let cgroup = job.scope.as_ref().and_then(|scope| scope.cgroup.as_ref());
        Self {
            name: job.name.clone(),
            uid: job.uid,
            cgroup: cgroup.map(ToString::to_string),
            whole_node: job.scope.is_none(),
            weight,
            phase: job.phase(),
            checkpoint: job.checkpoint.map(|checkpoint| CheckpointStatus::of(&checkpoint, now)),
            expires_in_s: (job.expires - now).as_millis() as f64 / 1000.0,
        }
    }
}

impl CheckpointStatus {
    fn of(checkpoint: &Checkpoint, now: Time) -> Self {
        Self {
            bytes: checkpoint.bytes,
            written_bytes: checkpoint.written,
            urgent: checkpoint.is_urgent,
            elapsed_ms: millis(now - checkpoint.began),
            deadline_ms: checkpoint.deadline.map(|deadline| millis(deadline - checkpoint.began)),
            needed_bps: checkpoint.needed_rate(now),
        }
    }
}

impl Event {
    pub fn of_news(news: News, now: Time) -> Self {
        match news {
            News::Job { name, change } => Self::JobChanged { job: name, change },
            News::Checkpoint { job, state, checkpoint } => {
                Self::Checkpoint { job, state, progress: CheckpointStatus::of(&checkpoint, now) }
            }
        }
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = [
            self.whole_node.then(|| "the whole node".into()),
            self.uid.map(|uid| format!("user {uid}")),
            self.cgroup.as_deref().map(plain),
            Some(format!("weight {}", self.weight)),
            self.phase.map(|phase| format!("in {phase}")),
        ];
        let whose: Vec<String> = whose.into_iter().flatten().collect();
        write!(f, "job {}: {}", plain(&self.name), whose.join(", "))?;
        let Some(checkpoint) = self.checkpoint else { return Ok(()) };
        let kind = if checkpoint.urgent { "an urgent" } else { "a" };
        write!(
            f,
            "; {:.1} MB of {kind} checkpoint written",
            checkpoint.written_bytes as f64 / 1e6
        )?;
        checkpoint.needed_bps.iter().try_for_each(|rate| write!(f, ", which needs {rate}"))
    }
}

impl fmt::Display for TopologyStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { placed, peers, farthest_tier, unresolved } = *self;
        match placed {
            true => write!(f, "topology: {peers} peers, and all others in tier {farthest_tier}")?,
            false => write!(f, "topology: this node is not in it")?,
        }
        if unresolved > 0 { write!(f, "; unresolved names: {unresolved}") } else { Ok(()) }
    }
}
