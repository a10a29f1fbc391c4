//! One fresh fabric, one fresh job, one measurement.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use viplane::lab::{Link, Requests, Scenario, Spread};
use viplane::policy::Rate;

use crate::Args;
use crate::control::Control;
use crate::job::{Job, Work};
use crate::workloads::Iperf;

const WARM_UP: Duration = Duration::from_secs(3);
const BUFFER_BYTES: u32 = 1_500_000;
const MOST_STOLEN: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lab {
    Native,
    Guest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub lab: Lab,
    pub work: Work,
    pub ranks: usize,
    pub scenario: Scenario,
    pub congestion: String,
    pub control: Control,
}

impl Cell {
    /// The same cell under another control. With no bulk traffic, only squeeze differs from egress.
    pub fn under(&self, control: Control) -> Self {
        let distinct = control.has_bulk() || self.scenario == Scenario::Squeeze;
        Self {
            control,
            scenario: if distinct { self.scenario } else { Scenario::Egress },
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub cell: Cell,
    pub shaper: Option<String>,
    pub allreduce: Spread,
    /// The mean, since it is what adds up to the job's time.
    pub step_ms: f64,
    pub request: Spread,
    pub link_use: f64,
    pub fabric_drops: u64,
    /// The share of the CPU time that a hypervisor kept from this machine meanwhile.
    pub stolen: f64,
}

/// Repeats a job that the hypervisor starved, whatever its result, and keeps the least starved.
pub fn run_undisturbed(args: &Args, cell: &Cell, seed: u64) -> Result<Trial> {
    let mut best = run(args, cell.clone(), seed)?;
    for _ in 1..args.tries {
        if best.stolen > MOST_STOLEN {
            let again = run(args, cell.clone(), seed)?;
            best = std::cmp::min_by(best, again, |a, b| a.stolen.total_cmp(&b.stolen));
        }
    }
    Ok(best)
}

/// Stolen and all, in ticks.
fn cpu_time() -> Result<(u64, u64)> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks: Vec<u64> = ticks.collect::<Result<_, _>>()?;
    Ok((*ticks.last().context("/proc/stat is empty")?, ticks.iter().sum()))
}

fn run(args: &Args, cell: Cell, seed: u64) -> Result<Trial> {
    let rate = Rate::mbit(if cell.lab == Lab::Native { 1000 } else { 500 });
    let congestion = Some(&*cell.congestion.clone().leak());
    let link = Link { rate, buffer_bytes: BUFFER_BYTES, congestion };
    let stage = cell.scenario.stage(link, cell.ranks)?;
    let mut daemons = cell.control.install(&stage, rate, &args.tuning)?;

    let mut job = Job::start(&stage, cell.lab, cell.work, args.jitter, seed)?;
    let reverse = stage.reads().then_some("--reverse");
    let flags: Vec<&str> =
        ["--parallel=8"].into_iter().chain(reverse).chain(cell.control.bulk_flag()).collect();
    let bulk = (cell.control.has_bulk())
        .then(|| Iperf::start(&stage.client, &stage.storage, &flags))
        .transpose()?;
    job.run(WARM_UP)?;

    let requests = Requests::start(&stage.ranks[0], &stage.storage)?;
    let (cpu_before, mut meter, started) = (cpu_time()?, stage.meter()?, Instant::now());
    let times = job.run(Duration::from_secs_f64(args.seconds))?;
    let step_ms = started.elapsed().as_secs_f64() * 1000.0 / times.len() as f64;
    let (link_use, fabric_drops) = (meter.link_use()?, meter.drops()?);
    let cpu = cpu_time()?;
    let request = Spread::of(requests.finish()?)?;
    drop((job, bulk));

    let events = daemons.first_mut().map_or(Ok(&[][..]), |daemon| daemon.events())?;
    events.iter().filter(|_| args.events).for_each(|event| eprintln!("{event}"));
    let shaper = events.first().and_then(|ready| ready["devices"][0]["shaper"].as_str());
    Ok(Trial {
        cell,
        shaper: shaper.map(Into::into),
        allreduce: Spread::of(times)?,
        step_ms,
        request,
        link_use,
        fabric_drops,
        stolen: (cpu.0 - cpu_before.0) as f64 / (cpu.1 - cpu_before.1).max(1) as f64,
    })
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lab, work, control) = (name(&self.lab), name(&self.work), name(&self.control));
        let (ranks, scenario, congestion) = (self.ranks, self.scenario.name(), &self.congestion);
        f.pad(&format!("{lab:7}{work:13}{ranks:<2}{scenario:10}{congestion:6}{control}"))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spread { median_ms, p95_ms, .. } = self.allreduce;
        write!(
            f,
            "{:51} {median_ms:.1} ms (p95 {p95_ms:.1}), step {:.1}",
            self.cell, self.step_ms
        )?;
        let (percent, request) = (self.link_use * 100.0, self.request.median_ms);
        write!(f, ", link {percent:.1}%, request {request:.2}, {} drops", self.fabric_drops)?;
        write!(f, ", {:.1}% of the CPU stolen", self.stolen * 100.0)
    }
}
