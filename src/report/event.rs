use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CheckpointStatus, FlowEnds, LinkRate, TopologyStatus, Traffic, Verdict};
use crate::control::Decision;
use crate::control::context::{CheckpointState, Context, JobChange, SliceDecision};
use crate::datapath::{Collective, PortInfo};
use crate::policy::{Direction, Lane, Tunables};

/// One line of the event stream.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Envelope<'a> {
    pub v: u32,
    #[serde(flatten)]
    pub event: &'a Event,
    pub time: String,
    pub host: &'a str,
    pub seq: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Ready {
        version: &'static str,
        pid: u32,
        observe: bool,
        paused: bool,
        rules: usize,
        devices: Vec<ReadyDevice>,
    },
    DeviceAdded(ReadyDevice),
    /// Its name, its MTU or its speed.
    DeviceChanged(ReadyDevice),
    DeviceRemoved {
        iface: String,
        ifindex: u32,
    },
    ShapingRestored {
        iface: String,
    },
    Paused,
    Resumed,
    FlowClassified {
        #[serde(flatten)]
        ends: FlowEnds,
        #[serde(flatten)]
        verdict: Box<Verdict>,
    },
    Collective {
        #[serde(flatten)]
        ends: FlowEnds,
        stack: Option<String>,
        collective: Collective,
    },
    Burst {
        iface: String,
        direction: Direction,
        bytes: u64,
        duration_ms: f64,
        /// How long before the event's time the burst began.
        age_ms: f64,
        forecast: Option<BurstForecast>,
    },
    RateDecision {
        iface: String,
        direction: Direction,
        lane: Lane,
        #[serde(flatten)]
        decision: Decision,
        context: Context,
    },
    /// For the bulk that crosses an uplink, which leads to `tier`.
    PathDecision {
        iface: String,
        direction: Direction,
        tier: u8,
        #[serde(flatten)]
        decision: Decision,
        context: Context,
    },
    /// For one job's traffic to one tier. With no job, for the traffic that none has.
    SliceDecision {
        iface: String,
        direction: Direction,
        job: Option<String>,
        tier: u8,
        #[serde(flatten)]
        decision: SliceDecision,
    },
    JobChanged {
        change: JobChange,
        job: String,
    },
    Checkpoint {
        job: String,
        state: CheckpointState,
        #[serde(flatten)]
        progress: CheckpointStatus,
    },
    TopologyChanged(TopologyStatus),
    LaneStats {
        iface: String,
        #[serde(flatten)]
        link: LinkRate,
        #[serde(flatten)]
        traffic: Box<Traffic>,
    },
    Reloaded {
        rules: usize,
    },
    /// By a `tune` request, or the end of its lifetime. A reload has its own event.
    TuningChanged {
        tuning: Tunables,
        on_trial: bool,
    },
    RuleChanged {
        change: RuleChange,
        rule: String,
        rules: usize,
    },
    Warning {
        code: Warning,
        iface: Option<String>,
        message: String,
    },
    Stopped {
        reason: String,
        /// Whether the host is as it was before the start.
        restored: bool,
    },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadyDevice {
    #[serde(flatten)]
    pub port: PortInfo,
    #[serde(flatten)]
    pub link: LinkRate,
    pub mtu: u32,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BurstForecast {
    /// How much later than forecast the burst began. Negative: earlier.
    pub late_ms: f64,
    pub bytes: u64,
    pub duration_ms: f64,
    pub confidence: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Warning {
    HtbFallback,
    XdpRefused,
    NotPinned,
    ShapingLost,
    ControlFailed,
    ReloadFailed,
    RestartNeeded,
    EventsDropped,
    NoDevice,
    DeviceRefused,
    Shadowed,
    UnmanagedDevice,
    HistoryFailed,
    RulesNotRestored,
    JobsNotRestored,
    NamesUnresolved,
    NotInTopology,
    RdmaUncounted,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleChange {
    Added,
    Removed,
    Expired,
}
