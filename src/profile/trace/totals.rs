//! A trace in numbers.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Totals {
    /// When the first work began on a GPU.
    pub start_unix_ns: u64,
    /// When the last ended.
    pub end_unix_ns: u64,
    pub devices: u64,
    /// Kernels that overlap each count in full.
    pub kernels: Tally,
    /// The kernels of NCCL and RCCL.
    pub collective_kernels: Tally,
    pub copies: Tally,
    pub fills: Tally,
    /// The kernels, copies and fills whose launch is not in the trace.
    pub unjoined: Tally,
    /// Calls in which a thread waited for a GPU. This is host time.
    pub host_waits: Tally,
    /// Time in which a GPU computed or copied. With `collective_only_ns` and `idle_ns`, it adds
    /// up to the time from each GPU's first work to its last.
    pub computing_ns: u64,
    /// Time in which a GPU ran nothing but collectives, and so waited for the network or a peer.
    pub collective_only_ns: u64,
    /// Time in which none of a GPU's streams ran anything.
    pub idle_ns: u64,
    /// The parts of `idle_ns`, largest first.
    pub idle: Vec<Idle>,
    /// Events that were left out because their start or duration is negative.
    pub untimed_events: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Tally {
    pub count: u64,
    pub ns: u64,
}

impl Tally {
    pub(super) fn add(&mut self, ns: u64) {
        self.count += 1;
        add(&mut self.ns, ns);
    }
}

/// A file can claim any duration.
pub(super) fn add(sum: &mut u64, ns: u64) {
    *sum = sum.saturating_add(ns);
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Idle {
    pub cause: IdleCause,
    pub ns: u64,
}

/// What kept the next work from a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdleCause {
    DataLoading,
    Collective,
    Synchronising,
    Allocating,
    Driver,
    Operators,
    OutsideOperators,
    Queued,
    Unknown,
}

impl IdleCause {
    pub(super) const ALL: [Self; 9] = [
        Self::DataLoading,
        Self::Collective,
        Self::Synchronising,
        Self::Allocating,
        Self::Driver,
        Self::Operators,
        Self::OutsideOperators,
        Self::Queued,
        Self::Unknown,
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::DataLoading => "the host was loading data",
            Self::Collective => "the host was in a collective",
            Self::Synchronising => "the host was synchronising",
            Self::Allocating => "the host was allocating or freeing memory",
            Self::Driver => "the host was in the GPU's driver",
            Self::Operators => "the host was running an operator",
            Self::OutsideOperators => "the host was outside any operator",
            Self::Queued => "the work was launched, but had not begun",
            Self::Unknown => "the next launch is not in the trace",
        }
    }
}
