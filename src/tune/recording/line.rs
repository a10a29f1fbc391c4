//! The lines of a recording. Times count from its start, and counts are over a line's interval.

use serde::{Deserialize, Serialize};

use super::HostLine;
use crate::datapath::ShaperKind;
use crate::policy::{Direction, PerDirection, PerLane, Rate, Tunables};
use crate::report::{DeviceStatus, RateSource, Status};

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Envelope<'a> {
    pub v: u32,
    #[serde(flatten)]
    pub line: &'a Line,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    Start {
        /// In RFC 3339.
        time: String,
        host: String,
        version: String,
    },
    /// At the start, and after each change.
    Settings {
        at_ms: f64,
        iface: String,
        #[serde(flatten)]
        settings: SettingsLine,
    },
    Burst(BurstLine),
    Traffic(Box<TrafficLine>),
    Host(Box<HostLine>),
    /// The daemon dropped events, so bursts may be missing here.
    Gap {
        at_ms: f64,
    },
    /// From a later release.
    #[serde(other, skip_serializing)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsLine {
    pub shaper: ShaperKind,
    /// False when observing or paused.
    pub shaping: bool,
    pub mtu: u32,
    /// As stated by the operator or the device.
    pub link_rate_bps: Option<Rate>,
    pub floor_bps: PerLane<Rate>,
    pub ceiling_bps: PerLane<Option<Rate>>,
    pub tuning: Tunables,
    /// Whether that is a live trial's, and not the config's.
    pub on_trial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BurstLine {
    /// When it began.
    pub at_ms: f64,
    pub iface: String,
    pub direction: Direction,
    pub duration_ms: f64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrafficLine {
    /// When the interval ended.
    pub at_ms: f64,
    pub iface: String,
    pub interval_ms: f64,
    /// These two are over all devices.
    pub flows: PerLane<u64>,
    pub bulk_rtt_ms: Option<f64>,
    #[serde(flatten)]
    pub ways: PerDirection<WayLine>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WayLine {
    #[serde(flatten)]
    pub lanes: PerLane<LaneLine>,
    pub capacity_bps: Option<Rate>,
    /// The fabric's. Like the lanes' delays, it is over the daemon's last stats interval.
    pub queue_ms: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LaneLine {
    pub bytes: u64,
    pub packets: u64,
    /// What viplane added to a packet.
    pub delay_ms: f64,
    pub dropped: u64,
    pub ecn_marked: u64,
    pub windows_lowered: u64,
    pub fabric_marks: u64,
    pub losses: u64,
}

impl SettingsLine {
    pub(super) fn of(device: &DeviceStatus, daemon: &Status) -> Self {
        let is_stated = device.link.link_rate_source != RateSource::Estimate;
        Self {
            shaper: device.port.shaper,
            shaping: device.shaping,
            mtu: device.mtu,
            link_rate_bps: device.link.link_rate_bps.filter(|_| is_stated),
            floor_bps: device.floor_bps,
            ceiling_bps: device.ceiling_bps,
            tuning: daemon.tuning.unwrap_or_default(),
            on_trial: daemon.tuning_on_trial,
        }
    }
}

impl WayLine {
    pub(super) fn between(earlier: &DeviceStatus, now: &DeviceStatus, way: Direction) -> Self {
        let lanes = PerLane::from_fn(|lane| {
            let (then, now) = (earlier.traffic.lanes(way)[lane], now.traffic.lanes(way)[lane]);
            LaneLine {
                bytes: now.bytes.saturating_sub(then.bytes),
                packets: now.packets.saturating_sub(then.packets),
                delay_ms: now.delay_ms,
                dropped: now.dropped.saturating_sub(then.dropped),
                ecn_marked: now.ecn_marked.saturating_sub(then.ecn_marked),
                windows_lowered: now.windows_lowered.saturating_sub(then.windows_lowered),
                fabric_marks: now.fabric_marks.saturating_sub(then.fabric_marks),
                losses: now.losses.saturating_sub(then.losses),
            }
        });
        let fabric = now.traffic.fabric[way];
        Self { lanes, capacity_bps: fabric.capacity_bps, queue_ms: fabric.queue_ms }
    }
}
