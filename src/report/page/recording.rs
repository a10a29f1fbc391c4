//! Reads an event stream into series over time. Events and fields that it does not know are
//! skipped, so a stream from any release can be read.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::host::json_lines;
use crate::policy::{Direction, Lane, PerDirection, PerLane, Rate};
use crate::report::{BurstForecast, Traffic};

/// No real figure is larger, and a chart cannot be drawn around one that is.
const MAX_MILLIS: f64 = 1e9;

type Points = Vec<(f64, f64)>;

#[derive(Default)]
pub(super) struct Way {
    pub rates: PerLane<Points>,
    pub capacity: Points,
    pub fabric_queue: Points,
    pub bulk_delay: Points,
    pub burst_lengths: Points,
    pub forecast_lengths: Points,
    pub lateness: Points,
}

/// One device, from one start of its daemon to the next.
pub(super) struct Run {
    pub title: String,
    pub iface: String,
    pub started: SystemTime,
    pub seconds: f64,
    pub ways: PerDirection<Way>,
    pub warnings: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Recording {
    pub(super) runs: Vec<Run>,
    /// By host and device.
    current: HashMap<(String, String), usize>,
    /// The numbers of the lines that were cut short.
    pub torn_lines: Vec<usize>,
}

#[derive(Deserialize)]
struct Head {
    v: u32,
    #[serde(rename = "type")]
    kind: String,
    time: String,
    host: String,
    iface: Option<String>,
}

#[derive(Deserialize)]
struct Burst {
    direction: Direction,
    duration_ms: f64,
    forecast: Option<BurstForecast>,
}

impl Recording {
    /// `name` is the input's, for errors.
    pub fn read(input: impl BufRead, name: &str) -> Result<Self> {
        let mut recording = Self::default();
        let add = |event| recording.add(&event, None);
        recording.torn_lines = json_lines::read(input, name, "JSON from `viplane run`", add)?;
        ensure!(!recording.runs.is_empty(), "{name} holds no lane_stats or burst events");
        Ok(recording)
    }

    /// `title` stands in for the host's name.
    pub fn add(&mut self, event: &Value, title: Option<&str>) -> Result<()> {
        let head = Head::deserialize(event).context("this is not a viplane event")?;
        ensure!(head.v == 1, "events of version {} need a newer viplane", head.v);
        let time =
            humantime::parse_rfc3339(&head.time).context("the event's time is unreadable")?;
        let host = title.map_or(head.host, Into::into);

        match (head.kind.as_str(), head.iface) {
            ("ready", _) => self.current.retain(|(other, _), _| *other != host),
            ("lane_stats", Some(iface)) => {
                let traffic = Traffic::deserialize(event)?;
                self.run_at(host, iface, time).add_traffic(&traffic);
            }
            ("burst", Some(iface)) => {
                let burst = Burst::deserialize(event)?;
                self.run_at(host, iface, time).add_burst(&burst);
            }
            ("warning", Some(iface)) => {
                let message = event["message"].as_str().unwrap_or_default().into();
                *self.run_at(host, iface, time).warnings.entry(message).or_default() += 1;
            }
            _ => {}
        }
        Ok(())
    }

    /// The device's run, lengthened to `time`.
    fn run_at(&mut self, host: String, iface: String, time: SystemTime) -> &mut Run {
        let index = *self.current.entry((host.clone(), iface.clone())).or_insert(self.runs.len());
        if index == self.runs.len() {
            let (ways, warnings) = Default::default();
            self.runs.push(Run { title: host, iface, started: time, seconds: 0.0, ways, warnings });
        }
        let run = &mut self.runs[index];
        let since = time.duration_since(run.started).unwrap_or_default();
        run.seconds = run.seconds.max(since.as_secs_f64());
        run
    }
}

impl Run {
    fn add_traffic(&mut self, traffic: &Traffic) {
        let megabits = |rate: Rate| (self.seconds, rate.bps() as f64 / 1e6);
        let millis = |ms: f64| (self.seconds, ms.clamp(0.0, MAX_MILLIS));
        for (direction, lanes) in Direction::ALL.into_iter().zip([traffic.egress, traffic.ingress])
        {
            let (way, fabric) = (&mut self.ways[direction], traffic.fabric[direction]);
            for lane in Lane::ALL {
                way.rates[lane].push(megabits(lanes[lane].rate_bps));
            }
            way.capacity.extend(fabric.capacity_bps.map(megabits));
            way.fabric_queue.push(millis(fabric.queue_ms));
            if direction == Direction::Egress {
                way.bulk_delay.push(millis(lanes.bulk.delay_ms));
            }
        }
    }

    fn add_burst(&mut self, burst: &Burst) {
        let millis = |ms: f64| (self.seconds, ms.clamp(-MAX_MILLIS, MAX_MILLIS));
        let way = &mut self.ways[burst.direction];
        way.burst_lengths.push(millis(burst.duration_ms));
        if let Some(forecast) = &burst.forecast {
            way.forecast_lengths.push(millis(forecast.duration_ms));
            way.lateness.push(millis(forecast.late_ms));
        }
    }
}
