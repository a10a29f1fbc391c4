//! The hints, as the command line and the socket both take them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Weight;
use crate::policy::owner::{CgroupPattern, User};
use crate::policy::{MAX_TIERS, Size};

const MINUTE: Duration = Duration::from_secs(60);
const LONGEST_SPAN: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Hint {
    /// A job starts. Any other hint also starts one, for all of the caller's traffic
    Start {
        /// Whose sockets are the job's, and who may speak for it [default: the caller]
        #[arg(long)]
        user: Option<User>,
        /// Only sockets in this cgroup or below it; * stands for any text
        #[arg(long)]
        cgroup: Option<CgroupPattern>,
        /// It has all traffic that no other job has, such as the kernel's for NFS (root only)
        #[arg(long, conflicts_with = "cgroup")]
        #[serde(default)]
        whole_node: bool,
        /// Its share of bulk against other jobs', from 1 to 100 (root only) [default: 1]
        #[arg(long)]
        weight: Option<Weight>,
    },
    /// The job has ended
    End {},
    /// What the job is doing now
    Phase {
        #[arg(value_enum, ignore_case = true)]
        phase: Phase,
    },
    /// A collective is coming
    Burst {
        /// What this node will send, such as 200MB
        #[arg(long, value_name = "SIZE")]
        bytes: Size,
        /// How soon, such as 40ms
        #[arg(long, value_name = "TIME")]
        due_in: Span,
    },
    /// A checkpoint begins. One that cannot meet its deadline is refused
    Checkpoint {
        /// What this node will write, such as 40GB
        #[arg(long, value_name = "SIZE")]
        bytes: Option<Size>,
        /// How long it may take, such as 90s
        #[arg(long, value_name = "TIME", requires = "bytes")]
        deadline: Option<Span>,
        /// The store's address, so that the uplinks to it are reckoned with
        #[arg(long, value_name = "ADDRESS")]
        peer: Option<IpAddr>,
    },
    /// A checkpoint begins that comes before the job's collectives, as ahead of pre-emption
    Urgent {
        /// What this node will write [default: until `done`, or the lifetime's end]
        #[arg(long, value_name = "SIZE")]
        bytes: Option<Size>,
    },
    /// The checkpoint has been written
    Done {},
    /// The state of the switches on the way to a tier and beyond (root only)
    Congestion {
        #[arg(long)]
        tier: u8,
        /// How full their buffer is, from 0 to 1
        #[arg(long, value_name = "SHARE")]
        buffer: Option<f64>,
        /// The share of packets that they mark, from 0 to 1
        #[arg(long, value_name = "SHARE")]
        ecn: Option<f64>,
    },
}

impl Hint {
    pub fn check(&self) -> Result<(), String> {
        match *self {
            Self::Start { whole_node: true, cgroup: Some(_), .. } => {
                Err("a job has a cgroup or the whole node, and not both".into())
            }
            Self::Checkpoint { bytes: None, deadline: Some(_), .. } => {
                Err("a deadline needs the checkpoint's bytes".into())
            }
            Self::Burst { bytes: Size(0), .. }
            | Self::Checkpoint { bytes: Some(Size(0)), .. }
            | Self::Urgent { bytes: Some(Size(0)) } => Err("bytes must be more than 0".into()),
            Self::Congestion { buffer: None, ecn: None, .. } => {
                Err("a report of congestion needs buffer or ecn".into())
            }
            Self::Congestion { tier, buffer, ecn } => {
                match [buffer, ecn].into_iter().flatten().find(|share| !(0.0..=1.0).contains(share))
                {
                    Some(share) => Err(format!("{share} is not a share from 0 to 1")),
                    None => check_tier(tier),
                }
            }
            _ => Ok(()),
        }
    }

    /// For one that is given none.
    pub fn usual_lifetime(&self) -> Duration {
        match *self {
            Self::Start { .. } => LONGEST_SPAN,
            Self::Burst { due_in, .. } => due_in.0 + Duration::from_secs(1),
            Self::Checkpoint { deadline: Some(Span(time)), .. } => {
                time.mul_f64(1.1) + Duration::from_secs(1)
            }
            Self::Urgent { .. } => 2 * MINUTE,
            Self::Congestion { .. } => MINUTE / 4,
            _ => 10 * MINUTE,
        }
    }
}

pub(super) fn check_tier(tier: u8) -> Result<(), String> {
    if usize::from(tier) < MAX_TIERS {
        return Ok(());
    }
    Err(format!("there is no tier {tier}: they go from 0 to {}", MAX_TIERS - 1))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Compute,
    Collective,
    Checkpoint,
    Loading,
    Evaluation,
}

impl Phase {
    /// Whether the job has left the rhythm of its steps.
    pub fn interrupts_steps(self) -> bool {
        !matches!(self, Self::Compute | Self::Collective)
    }
}

impl FromStr for Phase {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        clap::ValueEnum::from_str(text, true).map_err(|_| {
            format!("{text:?} is not a phase: use compute, collective, checkpoint, loading or evaluation")
        })
    }
}

crate::policy::deserialize_from_str!(Phase, "a phase, such as \"loading\"", with no schema);

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A time from now, which may be none at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = humantime::parse_duration(text).ok().filter(|&span| span <= LONGEST_SPAN);
        span.map(Self)
            .ok_or_else(|| format!("{text:?} is not a time of up to a week, such as 40ms or 90s"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

crate::policy::serde_as_text!(Span, "a time such as \"90s\"");
