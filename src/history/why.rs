//! Finds when steps were slow, and what else changed then.
//!
//! Each device is compared with itself: with its usual record among those whose steps send about
//! as much, which tells one job from another. The ranks of a job slow down together, so slow records
//! that overlap in time make one episode. The node to look at is the one whose own figures rose most.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Record;
use crate::report::{plain, write_table};

const SLOW: f64 = 1.15;
const SAME_JOB: f64 = 1.2;
/// A delay that rose by less than either explains nothing. The share is of the step's rise.
const TELLING_MS: f64 = 1.0;
const TELLING_SHARE: f64 = 0.05;
const LONGEST_RECORD_SECONDS: f64 = 86_400.0;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figures {
    pub step_ms: f64,
    pub collective_ms: f64,
    /// What viplane added to a packet of the job's, and to one of bulk.
    pub own_delay_ms: f64,
    pub own_bulk_delay_ms: f64,
    pub fabric_queue_ms: f64,
    pub bulk_bps: f64,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub host: String,
    pub iface: String,
    pub usual: Figures,
    pub slow: Figures,
    pub paused: bool,
    /// Whether its version or config differs from that of its usual record.
    pub reconfigured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Viplane,
    Fabric,
    /// The time went between the collectives: compute, a loader or a checkpoint.
    Elsewhere,
}

#[derive(Debug, Serialize)]
pub struct Episode {
    pub from: String,
    pub to: String,
    pub cause: Cause,
    /// The one to look at first comes first.
    pub nodes: Vec<Node>,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    v: u32,
    /// In the span that was asked about: the devices, and their records that hold steps.
    pub devices: usize,
    pub records: usize,
    pub episodes: Vec<Episode>,
}

struct Sample {
    start: SystemTime,
    end: SystemTime,
    step_bytes: u64,
    figures: Figures,
    record: Record,
}

impl Sample {
    /// `None` if it holds no step.
    fn of(record: Record) -> Result<Option<Self>> {
        let end = humantime::parse_rfc3339(&record.stamp.time)
            .context("a record's time is unreadable")?;
        ensure!(
            (0.0..LONGEST_RECORD_SECONDS).contains(&record.seconds),
            "a record's length is impossible"
        );
        let (Some(step_bytes), Some(step_ms), Some(collective_ms)) =
            (record.step_bytes, record.step_ms, record.collective_ms)
        else {
            return Ok(None);
        };
        let figures = Figures {
            step_ms,
            collective_ms,
            own_delay_ms: record.own_delay_ms.vip,
            own_bulk_delay_ms: record.own_delay_ms.bulk,
            fabric_queue_ms: record.fabric_queue_ms,
            bulk_bps: record.bulk_bps.bps() as f64,
        };
        let start = (end - Duration::from_secs_f64(record.seconds)).max(SystemTime::UNIX_EPOCH);
        Ok(Some(Self { start, end, step_bytes, figures, record }))
    }

    fn device(&self) -> (&str, &str) {
        (&self.record.stamp.host, &self.record.stamp.iface)
    }
}

/// A slow sample, and its job's usual one.
type Slow<'a> = (&'a Sample, &'a Sample);

impl Findings {
    /// Records from before `since` still say what is usual.
    pub fn of(records: Vec<Record>, since: SystemTime) -> Result<Self> {
        let mut samples: Vec<Sample> = records
            .into_iter()
            .filter_map(|record| Sample::of(record).transpose())
            .collect::<Result<_>>()?;
        samples.sort_by(|a, b| (a.device(), a.step_bytes).cmp(&(b.device(), b.step_bytes)));
        let same_job = |a: &Sample, b: &Sample| {
            a.device() == b.device() && b.step_bytes as f64 <= a.step_bytes as f64 * SAME_JOB
        };
        let mut slow: Vec<Slow<'_>> = samples
            .chunk_by(same_job)
            .flat_map(slow_ones)
            .filter(|(slow, _)| slow.end >= since)
            .collect();
        slow.sort_by_key(|(slow, _)| slow.start);

        let mut episodes: Vec<(SystemTime, Vec<Slow<'_>>)> = Vec::new();
        for pair @ (sample, _) in slow {
            let slack = sample.end.duration_since(sample.start).unwrap_or_default();
            match episodes.last_mut().filter(|(end, _)| sample.start <= *end + slack) {
                Some((end, members)) => {
                    *end = sample.end.max(*end);
                    members.push(pair);
                }
                None => episodes.push((sample.end, vec![pair])),
            }
        }
        let recent: Vec<&Sample> = samples.iter().filter(|sample| sample.end >= since).collect();
        Ok(Self {
            v: 1,
            devices: recent.chunk_by(|a, b| a.device() == b.device()).count(),
            records: recent.len(),
            episodes: episodes
                .into_iter()
                .map(|(end, members)| Episode::of(&members, end))
                .collect(),
        })
    }
}

/// The usual step is the lower quartile, so it holds even if most of the time was slow.
fn slow_ones(job: &[Sample]) -> Vec<Slow<'_>> {
    let mut by_step: Vec<&Sample> = job.iter().collect();
    by_step.sort_by(|a, b| a.figures.step_ms.total_cmp(&b.figures.step_ms));
    let usual = by_step[by_step.len() / 4];
    job.iter()
        .filter(|sample| sample.figures.step_ms > usual.figures.step_ms * SLOW)
        .map(|sample| (sample, usual))
        .collect()
}

impl Node {
    fn of(members: &[Slow<'_>]) -> Self {
        let (usual, stamp) = (members[0].1, &members[0].1.record.stamp);
        let mean = |figure: fn(&Figures) -> f64| {
            members.iter().map(|(slow, _)| figure(&slow.figures)).sum::<f64>()
                / members.len() as f64
        };
        let records = || members.iter().map(|(slow, _)| &slow.record);
        Self {
            host: stamp.host.clone(),
            iface: stamp.iface.clone(),
            usual: usual.figures,
            slow: Figures {
                step_ms: mean(|of| of.step_ms),
                collective_ms: mean(|of| of.collective_ms),
                own_delay_ms: mean(|of| of.own_delay_ms),
                own_bulk_delay_ms: mean(|of| of.own_bulk_delay_ms),
                fabric_queue_ms: mean(|of| of.fabric_queue_ms),
                bulk_bps: mean(|of| of.bulk_bps),
            },
            paused: records().any(|record| record.paused),
            reconfigured: records().any(|record| {
                (&record.stamp.version, &record.stamp.config_hash)
                    != (&stamp.version, &stamp.config_hash)
            }),
        }
    }

    fn rise(&self, figure: fn(&Figures) -> f64) -> f64 {
        figure(&self.slow) - figure(&self.usual)
    }

    fn has_grown(&self, delay: fn(&Figures) -> f64) -> bool {
        self.rise(delay) >= TELLING_MS.max(TELLING_SHARE * self.rise(|of| of.step_ms))
    }

    fn blames_fabric(&self) -> bool {
        self.has_grown(|of| of.fabric_queue_ms)
            || self.rise(|of| of.collective_ms) >= self.rise(|of| of.step_ms) / 2.0
    }
}

impl Episode {
    fn of(members: &[Slow<'_>], end: SystemTime) -> Self {
        let mut by_device = BTreeMap::<_, Vec<Slow<'_>>>::new();
        members.iter().for_each(|&pair| by_device.entry(pair.0.device()).or_default().push(pair));
        let mut nodes: Vec<Node> = by_device.values().map(|own| Node::of(own)).collect();

        let (cause, figure): (_, fn(&Figures) -> f64) =
            if nodes.iter().any(|node| node.has_grown(|of| of.own_delay_ms)) {
                (Cause::Viplane, |of| of.own_delay_ms)
            } else if nodes.iter().any(Node::blames_fabric) {
                (Cause::Fabric, |of| of.fabric_queue_ms)
            } else {
                (Cause::Elsewhere, |of| of.bulk_bps)
            };
        nodes.sort_by(|a, b| b.rise(figure).total_cmp(&a.rise(figure)));
        let [from, to] = [members[0].0.start, end]
            .map(|time| humantime::format_rfc3339_seconds(time).to_string());
        Self { from, to, cause, nodes }
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { host, usual, slow, .. } = &self.nodes[0];
        writeln!(
            f,
            "{} to {}: steps took {:.0} ms, against the usual {:.0}",
            self.from, self.to, slow.step_ms, usual.step_ms
        )?;
        let (host, own) = (plain(host), slow.own_delay_ms);
        match self.cause {
            Cause::Viplane => writeln!(
                f,
                "viplane held the job's packets on {host}, by {own:.1} ms each: see its vip ceiling."
            ),
            Cause::Fabric => writeln!(
                f,
                "The fabric was slow, most of all for {host}. viplane added {own:.1} ms to a packet there."
            ),
            Cause::Elsewhere => writeln!(
                f,
                "The time went between the collectives: to compute, or to a read or write. viplane added {own:.1} ms to a packet."
            ),
        }?;
        let row = |node: &Node| {
            let change = |figure: fn(&Figures) -> f64| {
                format!("{:.1} -> {:.1}", figure(&node.usual), figure(&node.slow))
            };
            let notes = [(node.paused, "paused"), (node.reconfigured, "other config or version")];
            [
                plain(&format!("{} {}", node.host, node.iface)),
                change(|of| of.step_ms),
                change(|of| of.collective_ms),
                change(|of| of.fabric_queue_ms),
                change(|of| of.own_delay_ms),
                change(|of| of.own_bulk_delay_ms),
                change(|of| of.bulk_bps / 1e6),
                notes
                    .iter()
                    .filter(|note| note.0)
                    .map(|note| note.1)
                    .collect::<Vec<_>>()
                    .join(", "),
            ]
        };
        let titles = [
            "node",
            "step ms",
            "collective ms",
            "fabric queue ms",
            "own ms, vip",
            "own ms, bulk",
            "bulk Mbit/s",
            "",
        ];
        write_table(f, titles, self.nodes.iter().map(row))
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.records, self.episodes.len()) {
            (0, _) => writeln!(f, "The history holds no steps in that time."),
            (records, 0) => {
                writeln!(f, "No steps were slow (devices: {}, records: {records}).", self.devices)
            }
            _ => f.write_str(
                &self.episodes.iter().map(Episode::to_string).collect::<Vec<_>>().join("\n"),
            ),
        }
    }
}
