//! A counter's values over time.

use schemars::JsonSchema;
use serde::Serialize;

/// Each name ends with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub enum Counter {
    /// Worked out from a trace, not polled.
    #[serde(rename = "traced_busy_percent")]
    TracedBusy,
    #[serde(rename = "busy_percent")]
    Busy,
    #[serde(rename = "engine_active_percent")]
    EngineActive,
    #[serde(rename = "sm_active_percent")]
    SmActive,
    #[serde(rename = "sm_occupancy_percent")]
    SmOccupancy,
    #[serde(rename = "tensor_active_percent")]
    TensorActive,
    #[serde(rename = "memory_busy_percent")]
    MemoryBusy,
    #[serde(rename = "memory_active_percent")]
    MemoryActive,
    #[serde(rename = "memory_used_mib")]
    MemoryUsed,
    #[serde(rename = "sm_clock_mhz")]
    SmClock,
    #[serde(rename = "memory_clock_mhz")]
    MemoryClock,
}

impl Counter {
    pub fn title(self) -> &'static str {
        match self {
            Self::TracedBusy => "busy, by the trace",
            Self::Busy => "busy",
            Self::EngineActive => "engine active",
            Self::SmActive => "SMs active",
            Self::SmOccupancy => "SM occupancy",
            Self::TensorActive => "tensor cores active",
            Self::MemoryBusy => "memory busy",
            Self::MemoryActive => "memory cycles active",
            Self::MemoryUsed => "memory used",
            Self::SmClock => "SM clock",
            Self::MemoryClock => "memory clock",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::MemoryUsed => "MiB",
            Self::SmClock | Self::MemoryClock => "MHz",
            _ => "%",
        }
    }

    pub fn is_percent(self) -> bool {
        self.unit() == "%"
    }
}

pub struct Reading {
    pub gpu: String,
    pub counter: Counter,
    pub value: f64,
}

impl Reading {
    /// None for what stands in for a missing value: `[N/A]`, NaN or one of DCGM's huge numbers.
    pub fn parse(gpu: &str, counter: Counter, text: &str, scale: f64) -> Option<Self> {
        let value = text.trim().parse::<f64>().ok()? * scale;
        let most = if counter.is_percent() { 100.0 } else { 1e8 };
        (0.0..=most).contains(&value).then(|| Self { gpu: format!("{gpu:.32}"), counter, value })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub gpu: String,
    pub counter: Counter,
    /// Nanoseconds since the epoch, and the value from then on.
    pub points: Vec<(u64, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SeriesSummary {
    /// Its index, and after a `/` its MIG instance.
    pub gpu: String,
    pub counter: Counter,
    pub least: f64,
    pub mean: f64,
    pub most: f64,
}

impl Series {
    pub fn summary(&self) -> SeriesSummary {
        let values = || self.points.iter().map(|&(_, value)| value);
        SeriesSummary {
            gpu: self.gpu.clone(),
            counter: self.counter,
            least: values().reduce(f64::min).unwrap_or_default(),
            mean: values().sum::<f64>() / self.points.len().max(1) as f64,
            most: values().reduce(f64::max).unwrap_or_default(),
        }
    }
}
