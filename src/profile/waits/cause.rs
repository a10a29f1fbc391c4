//! What a wait can be for.

use schemars::JsonSchema;
use serde::Serialize;

use crate::profile::graph::FrameKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    DataLoading,
    Congestion,
    SlowPeer,
    Transfer,
    Viplane,
    Collective,
    Gpu,
    GpuWithCollective,
    Storage,
    CpuContention,
    OtherThread,
    Sleep,
    Other,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::DataLoading => "the data loader",
            Self::Congestion => "a congested network",
            Self::SlowPeer => "a slow peer",
            Self::Transfer => "data in transit",
            Self::Viplane => "viplane holding traffic",
            Self::Collective => "a collective, with no TCP data awaited",
            Self::Gpu => "work queued on a GPU",
            Self::GpuWithCollective => "work queued on a GPU, with a collective among it",
            Self::Storage => "storage",
            Self::CpuContention => "a free CPU",
            Self::OtherThread => "computation",
            Self::Sleep => "a sleep",
            Self::Other => "a lock, a pipe or an event",
        }
    }

    pub fn frame_kind(self) -> FrameKind {
        match self {
            Self::Congestion | Self::SlowPeer | Self::Transfer => FrameKind::Network,
            Self::Viplane | Self::Collective => FrameKind::Network,
            Self::Gpu | Self::GpuWithCollective => FrameKind::GpuCall,
            Self::DataLoading | Self::OtherThread => FrameKind::Cpu,
            Self::Storage | Self::CpuContention | Self::Sleep | Self::Other => FrameKind::Wait,
        }
    }
}

/// Who was holding a lane's traffic, by the daemon's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Viplane,
    Fabric,
    Neither,
}
