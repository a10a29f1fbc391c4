//! The answer to `viplane status`.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fabric, JobStatus, LinkRate, PathStatus, RateSource, TopologyStatus, Traffic, plain};
use crate::control::{Decision, Reason};
use crate::datapath::{FlowCounts, PortInfo};
use crate::policy::{Direction, Lane, PerDirection, PerLane, Rate, Tunables};
use crate::rdma::PortReport;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub v: u32,
    pub version: String,
    pub pid: u32,
    pub uptime_s: u64,
    pub observe: bool,
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub config_hash: String,
    pub rules: usize,
    pub flows: FlowCounts,
    /// The round trip of bulk's path when nothing queues. `None` with no bulk TCP flow.
    #[serde(default)]
    pub bulk_rtt_ms: Option<f64>,
    pub devices: Vec<DeviceStatus>,
    #[serde(default)]
    pub jobs: Vec<JobStatus>,
    #[serde(default)]
    pub topology: Option<TopologyStatus>,
    #[serde(default)]
    pub rdma: Vec<PortReport>,
    /// The controller's settings in force. `None` from an older daemon.
    #[serde(default)]
    pub tuning: Option<Tunables>,
    /// Whether those are a trial's, which give way to the config's by themselves.
    #[serde(default)]
    pub tuning_on_trial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeviceStatus {
    #[serde(flatten)]
    pub port: PortInfo,
    /// False when observing or paused, and when something has removed our qdiscs or programs.
    pub shaping: bool,
    /// Whether another program keeps the device's packets from ours.
    #[serde(default)]
    pub shadowed: bool,
    #[serde(default)]
    pub mtu: u32,
    pub next_burst: Option<NextBurst>,
    #[serde(flatten)]
    pub link: LinkRate,
    pub floor_bps: PerLane<Rate>,
    pub ceiling_bps: PerLane<Option<Rate>>,
    pub bursts: u64,
    /// Of the bulk lane.
    pub decisions: PerDirection<Option<Decision>>,
    #[serde(default)]
    pub paths: Vec<PathStatus>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NextBurst {
    /// Negative once it is due.
    pub in_ms: f64,
    pub bytes: u64,
    pub duration_ms: f64,
    pub confidence: f64,
}

fn or_dash(rate: Option<Rate>) -> String {
    rate.filter(|&rate| rate != Rate::ZERO).map_or("-".into(), |rate| rate.to_string())
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uptime = humantime::format_duration(Duration::from_secs(self.uptime_s));
        let PerLane { vip, standard, bulk } = self.flows;
        let paused = if self.paused { ", PAUSED" } else { "" };
        writeln!(f, "viplane {}, pid {}, up {uptime}{paused}", self.version, self.pid)?;
        writeln!(f, "rules: {}; flows: {vip} vip, {standard} standard, {bulk} bulk", self.rules)?;
        if self.tuning_on_trial {
            writeln!(f, "other [tuning] values than the config's are on trial")?;
        }
        self.topology.iter().try_for_each(|topology| writeln!(f, "{topology}"))?;
        self.jobs.iter().try_for_each(|job| writeln!(f, "{job}"))?;
        self.rdma.iter().try_for_each(|port| writeln!(f, "RDMA {port}"))?;
        self.devices.iter().try_for_each(|device| write!(f, "\n{device}"))
    }
}

impl fmt::Display for DeviceStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PortInfo { iface, shaper, ingress_hook, .. } = &self.port;
        let shaping =
            if self.shaping { format!("shaping with {shaper}") } else { "not shaping".into() };
        let link = match (self.link.link_rate_bps, self.link.link_rate_source) {
            (None, _) => "not yet measured".into(),
            (Some(rate), RateSource::Estimate) => format!("about {rate}"),
            (Some(rate), _) => rate.to_string(),
        };
        let iface = plain(iface)
            + &self
                .port
                .carries
                .as_deref()
                .map(|upper| format!(" (of {})", plain(upper)))
                .unwrap_or_default();
        writeln!(f, "{iface}: {shaping}, link {link}, arrivals classified at {ingress_hook}")?;
        if self.shadowed {
            writeln!(f, "  another program keeps its packets from viplane's")?;
        }

        let mut row = |cells: [&dyn fmt::Display; 8]| {
            let [lane, out, into, floor, ceiling, delay, marked, dropped] = cells;
            writeln!(
                f,
                "  {lane:<8}{out:>15}{into:>15}{floor:>15}{ceiling:>15}{delay:>10}{marked:>9}{dropped:>9}"
            )
        };
        row([&"lane", &"out", &"in", &"floor", &"ceiling", &"delay", &"marked", &"dropped"])?;
        for lane in Lane::ALL {
            let out = self.traffic.egress[lane];
            row([
                &lane,
                &out.rate_bps,
                &self.traffic.ingress[lane].rate_bps,
                &or_dash(Some(self.floor_bps[lane])),
                &or_dash(self.ceiling_bps[lane]),
                &format!("{:.1} ms", out.delay_ms),
                &out.ecn_marked,
                &out.dropped,
            ])?;
        }

        write_ways(f, "", self.traffic.fabric, self.decisions)?;
        for path in &self.paths {
            write_ways(f, &format!("uplink to tier {}, ", path.tier), path.fabric, path.decisions)?;
        }
        write!(f, "  bursts sent: {}", self.bursts)?;
        if let Some(step_ms) = self.traffic.job.step_ms {
            write!(f, "; a step takes {step_ms:.1} ms")?;
        }
        if let Some(NextBurst { in_ms, bytes, duration_ms, confidence }) = self.next_burst {
            let (megabytes, percent) = (bytes as f64 / 1e6, confidence * 100.0);
            write!(
                f,
                "\n  forecast: {megabytes:.1} MB for {duration_ms:.1} ms, in {:.0} ms, {percent:.0}% sure",
                in_ms.max(0.0)
            )?;
        }
        writeln!(f)
    }
}

fn write_ways(
    f: &mut fmt::Formatter<'_>,
    path: &str,
    fabric: PerDirection<Fabric>,
    decisions: PerDirection<Option<Decision>>,
) -> fmt::Result {
    for (direction, way) in [(Direction::Egress, "out"), (Direction::Ingress, "in")] {
        let (capacity, queue) =
            (or_dash(fabric[direction].capacity_bps), fabric[direction].queue_ms);
        write!(f, "  {path}{way}: capacity {capacity}, fabric queue {queue:.1} ms")?;
        if let Some(Decision { rate, reason }) = decisions[direction] {
            let rate = rate.map_or("no limit".into(), |rate| rate.to_string());
            write!(f, "; bulk has {rate}: {}", in_words(reason))?;
        }
        writeln!(f)?;
    }
    Ok(())
}

fn in_words(reason: Reason) -> &'static str {
    match reason {
        Reason::NothingToProtect => "there is no job to protect",
        Reason::NoDemand => "it has nothing to send",
        Reason::Gap => "the job is between bursts",
        Reason::Ceiling => "that is its ceiling",
        Reason::Burst => "a burst has the link",
        Reason::Forecast => "a burst is about to begin",
        Reason::Congestion => "the fabric is queueing",
        Reason::Floor => "its floor is due",
        Reason::OtherPath => "the job's bursts wait for a thinner uplink",
        Reason::Rdma => "RDMA is using the port",
    }
}
