//! The demo: one job, measured alone, beside bulk traffic, and beside it with viplane.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde::Serialize;
use serde_json::Value;

use super::baseline::pass_only_xdp;
use super::{Collective, Daemon, Link, Scenario, Spread, Step, Transfer};
use crate::policy::Rate;
use crate::report::page::Recording;

const LINK: Link =
    Link { rate: Rate::mbit(500), buffer_bytes: 1_500_000, congestion: Some("cubic") };
const STEP: Step = Step { compute: Duration::from_millis(80), jitter: 0.05, bytes: 2_500_000 };
const STREAMS: usize = 8;
const FLAGS: [&str; 4] = ["--xdp", "generic", "--stats-interval", "20ms"];
const WARM_UP: Duration = Duration::from_secs(1);
/// Shared by all the runs, so that four scenarios also take under a minute.
const MEASURED_IN_ALL: Duration = Duration::from_secs(24);
const MOST_MEASURED: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Idle,
    Unprotected,
    Protected,
}

impl Phase {
    const ALL: [Self; 3] = [Self::Idle, Self::Unprotected, Self::Protected];

    pub fn description(self) -> &'static str {
        match self {
            Self::Idle => "the job alone",
            Self::Unprotected => "beside bulk traffic",
            Self::Protected => "the same, with viplane",
        }
    }
}

#[derive(Debug, Serialize)]
struct Run {
    scenario: Scenario,
    phase: Phase,
    allreduce: Spread,
    times_idle: f64,
    link_use: f64,
    bulk_bps: Rate,
}

#[derive(Default, Serialize)]
pub struct Comparison {
    v: u32,
    link_rate_bps: Rate,
    /// As the daemon reported them.
    shaper: Value,
    ingress_hook: Value,
    runs: Vec<Run>,
    /// The events of each protected run, from the node that carries the bulk traffic.
    #[serde(skip)]
    pub recording: Recording,
}

pub struct Demo {
    scenarios: Vec<Scenario>,
}

impl Demo {
    pub fn new(scenarios: Vec<Scenario>) -> Self {
        Self { scenarios }
    }

    fn runs(&self) -> u32 {
        (self.scenarios.len() * Phase::ALL.len()).max(1) as u32
    }

    fn measured(&self) -> Duration {
        MOST_MEASURED.min(MEASURED_IN_ALL / self.runs())
    }

    pub fn time(&self) -> Duration {
        (WARM_UP + self.measured()) * self.runs()
    }

    /// `progress` is called between steps, and stops the demo by returning false.
    pub fn run(&self, mut progress: impl FnMut(Scenario, Phase) -> bool) -> Result<Comparison> {
        let mut comparison = Comparison { v: 1, link_rate_bps: LINK.rate, ..Default::default() };
        for &scenario in &self.scenarios {
            for phase in Phase::ALL {
                comparison
                    .measure(scenario, phase, self.measured(), || !progress(scenario, phase))?;
            }
        }
        Ok(comparison)
    }
}

impl Comparison {
    fn measure(
        &mut self,
        scenario: Scenario,
        phase: Phase,
        time: Duration,
        mut stop: impl FnMut() -> bool,
    ) -> Result<()> {
        let stage = scenario.stage(LINK, 2)?;
        let (mut daemons, mut pass_only) = (Vec::new(), Vec::new());
        for node in stage.compute_nodes() {
            if phase == Phase::Protected {
                let program = std::env::current_exe()?;
                daemons.push(Daemon::configured(&program, node, Some(LINK.rate), "", &FLAGS)?);
            } else {
                pass_only.push(pass_only_xdp(node)?);
            }
        }

        let mut job = Collective::connect([&stage.ranks[0], &stage.ranks[1]], STEP, 1)?;
        let [sender, receiver] = stage.bulk_ends();
        let bulk =
            Transfer::start(sender, receiver, 0, if phase == Phase::Idle { 0 } else { STREAMS })?;
        job.run(WARM_UP, &mut stop)?;

        let (mut meter, before, started) = (stage.meter()?, bulk.received_bytes(), Instant::now());
        let times = job.run(time, &mut stop)?;
        ensure!(!stop(), "the demo was interrupted, and has cleaned up");

        let allreduce = Spread::of(times)?;
        let idle = self.runs.iter().find(|run| run.scenario == scenario);
        self.runs.push(Run {
            scenario,
            phase,
            allreduce,
            times_idle: allreduce.median_ms
                / idle.map_or(allreduce, |idle| idle.allreduce).median_ms,
            link_use: meter.link_use()?,
            bulk_bps: Rate::of(bulk.received_bytes() - before, started.elapsed()),
        });
        if let Some(daemon) = daemons.first_mut() {
            self.keep(scenario, daemon.events()?)?;
        }
        drop(bulk);
        for daemon in &mut daemons {
            ensure!(daemon.stop(Signal::SIGTERM)?.success(), "viplane did not stop cleanly");
        }
        Ok(())
    }

    fn keep(&mut self, scenario: Scenario, events: &[Value]) -> Result<()> {
        let device = &events[0]["devices"][0];
        (self.shaper, self.ingress_hook) =
            (device["shaper"].clone(), device["ingress_hook"].clone());
        events.iter().try_for_each(|event| self.recording.add(event, Some(scenario.name())))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (megabytes, link) = (STEP.bytes as f64 / 1e6, self.link_rate_bps);
        writeln!(f, "A {megabytes} MB all-reduce and {STREAMS} bulk streams share a {link} link.")?;
        let row = |f: &mut fmt::Formatter<'_>,
                   [name, median, p95, times, bulk, used]: [&str; 6]| {
            writeln!(f, "  {name:23}{median:>11}{p95:>11}{times:>12}{bulk:>15}{used:>10}")
        };
        for run in &self.runs {
            if run.phase == Phase::Idle {
                writeln!(f, "\n{}: {}", run.scenario.name(), run.scenario.description())?;
                row(f, ["", "median", "p95", "times idle", "bulk", "link use"])?;
            }
            row(
                f,
                [
                    run.phase.description(),
                    &format!("{:.1} ms", run.allreduce.median_ms),
                    &format!("{:.1} ms", run.allreduce.p95_ms),
                    &format!("{:.2}", run.times_idle),
                    &if run.phase == Phase::Idle { "-".into() } else { run.bulk_bps.to_string() },
                    &format!("{:.0}%", run.link_use * 100.0),
                ],
            )?;
        }
        let [shaper, hook] =
            [&self.shaper, &self.ingress_hook].map(|name| name.as_str().unwrap_or("?"));
        writeln!(f, "\nviplane had no config. Shaper: {shaper}. Arrivals classified at: {hook}.")
    }
}
