//! One fresh fabric, one fresh job, one measurement.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use viplane::lab::{Collective, Fabric, Host, Link, Requests, Side, Spread, Step};
use viplane::policy::Rate;

use crate::Args;
use crate::control::{Control, Setup};
use crate::workloads::{GlooJob, Iperf};

const WARM_UP: Duration = Duration::from_secs(3);
const BUFFER_BYTES: u32 = 1_500_000;
const CEILING_SHARE: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lab {
    Native,
    Guest,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// The training node writes a checkpoint
    Egress,
    /// A checkpoint and no job
    Alone,
    /// The same under a ceiling; link use is then a share of the ceiling
    Ceiling,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub lab: Lab,
    pub scenario: Scenario,
    pub congestion: String,
    pub control: Control,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub cell: Cell,
    pub shaper: Option<String>,
    pub allreduce: Option<Spread>,
    pub request: Spread,
    pub link_use: f64,
    pub fabric_drops: u64,
}

impl Scenario {
    pub fn has_job(self) -> bool {
        !matches!(self, Self::Alone | Self::Ceiling)
    }
}

enum Job {
    Gloo(GlooJob),
    /// PyTorch is too heavy for an emulator.
    BuiltIn(Collective),
    None,
}

impl Job {
    fn start(args: &Args, lab: Lab, ranks: [&Host; 2], seed: u64) -> Result<Self> {
        let step = |compute_ms, jitter, bytes| Step {
            compute: Duration::from_millis(compute_ms),
            jitter: args.jitter.unwrap_or(jitter),
            bytes,
        };
        let mut job = match lab {
            Lab::Native => Self::Gloo(GlooJob::start(&ranks, step(100, 0.0, 6_000_000))?),
            Lab::Guest => {
                Self::BuiltIn(Collective::connect(ranks, step(80, 0.05, 2_500_000), seed)?)
            }
        };
        job.run(Duration::from_nanos(1))?;
        Ok(job)
    }

    fn run(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || started.elapsed() < time {
            times.push(match self {
                Self::Gloo(job) => job.step()?,
                Self::BuiltIn(job) => job.step()?,
                Self::None => {
                    std::thread::sleep(time);
                    break;
                }
            });
        }
        Ok(times)
    }
}

pub fn run(args: &Args, cell: Cell, seed: u64) -> Result<Trial> {
    let rate = Rate::mbit(if cell.lab == Lab::Native { 1000 } else { 500 });
    let congestion = Some(&*cell.congestion.clone().leak());
    let mut fabric = Fabric::new(Link { rate, buffer_bytes: BUFFER_BYTES, congestion })?;
    let node = fabric.add_host(Side::Near)?;
    let (peer, storage) = (fabric.add_host(Side::Far)?, fabric.add_host(Side::Far)?);

    let ceiling = (cell.scenario == Scenario::Ceiling).then(|| rate.scaled(CEILING_SHARE));
    let setup = Setup { rate, ceiling, tuning: &args.tuning };
    let mut installed = cell.control.install(&node, &setup)?;

    let mut job = Job::None;
    if cell.scenario.has_job() {
        job = Job::start(args, cell.lab, [&node, &peer], seed)?;
    }
    let flags = [&["--parallel=8"], cell.control.bulk_flags()].concat();
    let bulk = (cell.control != Control::Idle)
        .then(|| Iperf::start(&node, &storage, &flags))
        .transpose()?;
    job.run(WARM_UP)?;

    let requests = Requests::start(&node, &storage)?;
    let mut meter = fabric.meter(Side::Near)?;
    let times = job.run(Duration::from_secs_f64(args.seconds))?;
    let (carried, fabric_drops) = (meter.rate()?, meter.drops()?);
    let request = Spread::of(requests.finish()?)?;
    drop((job, bulk));

    let events = installed.events()?;
    events.iter().filter(|_| args.events).for_each(|event| eprintln!("{event}"));
    Ok(Trial {
        cell,
        shaper: events
            .first()
            .and_then(|ready| ready["devices"][0]["shaper"].as_str())
            .map(Into::into),
        allreduce: Spread::of(times).ok(),
        request,
        link_use: carried.share_of(ceiling.unwrap_or(rate)),
        fabric_drops,
    })
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lab, scenario, control) = (name(&self.lab), name(&self.scenario), name(&self.control));
        f.pad(&format!("{lab:7}{scenario:10}{:6}{control}", self.congestion))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:36} link use {:5.1}%", self.cell, self.link_use * 100.0)?;
        write!(f, ", request {:.2} ms, {} drops", self.request.median_ms, self.fabric_drops)?;
        self.allreduce.iter().try_for_each(|Spread { median_ms, p95_ms, .. }| {
            write!(f, ", all-reduce {median_ms:.1} ms (p95 {p95_ms:.1})")
        })
    }
}
