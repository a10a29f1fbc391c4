//! What a controller is told of its link, beyond what can be measured on it.

use super::Time;
use crate::policy::Rate;

#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// Bursts wait for a thinner link further on, and cannot fill this one.
    pub is_bound_elsewhere: bool,
    pub announced: Option<Announced>,
    /// The jobs say that they are not taking steps, so their rhythm forecasts nothing.
    pub steps_are_interrupted: bool,
    /// The floors of policies and checkpoints that are due now.
    pub claimed: Rate,
    /// Vip traffic that shares the port, and that the kernel does not see.
    pub rdma: Rate,
}

/// A burst that a job has told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announced {
    /// `None` once it has begun.
    pub due: Option<Time>,
    /// 0: unknown.
    pub bytes: u64,
}
