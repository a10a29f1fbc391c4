//! The demo: one job, measured alone, beside a checkpoint, and beside it with viplane.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde::Serialize;
use serde_json::Value;

use super::baseline::pass_only_xdp;
use super::{Collective, Daemon, Fabric, IFACE, Link, Side, Spread, Step, Transfer};
use crate::policy::Rate;

const LINK: Link =
    Link { rate: Rate::mbit(500), buffer_bytes: 1_500_000, congestion: Some("cubic") };
const STEP: Step = Step { compute: Duration::from_millis(80), jitter: 0.05, bytes: 2_500_000 };
const STREAMS: usize = 8;
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Idle,
    Unprotected,
    Protected,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Idle, Self::Unprotected, Self::Protected];
    pub const TIME: Duration = WARM_UP.saturating_add(MEASURED);

    pub fn description(self) -> &'static str {
        match self {
            Self::Idle => "the job alone",
            Self::Unprotected => "beside a checkpoint",
            Self::Protected => "the same, with viplane",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Run {
    phase: Phase,
    allreduce: Spread,
    times_idle: f64,
    link_use: f64,
    checkpoint_bps: Rate,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    v: u32,
    link_rate_bps: Rate,
    /// As the daemon reported them.
    shaper: Value,
    ingress_hook: Value,
    runs: Vec<Run>,
}

/// `progress` is called between steps with the phase, and stops the demo by returning false.
pub fn run(mut progress: impl FnMut(Phase) -> bool) -> Result<Comparison> {
    let (shaper, ingress_hook) = Default::default();
    let mut comparison =
        Comparison { v: 1, link_rate_bps: LINK.rate, shaper, ingress_hook, runs: vec![] };
    for phase in Phase::ALL {
        comparison.measure(phase, || !progress(phase))?;
    }
    Ok(comparison)
}

impl Comparison {
    fn measure(&mut self, phase: Phase, mut stop: impl FnMut() -> bool) -> Result<()> {
        let mut fabric = Fabric::new(LINK)?;
        let node = fabric.add_host(Side::Near)?;
        let (peer, storage) = (fabric.add_host(Side::Far)?, fabric.add_host(Side::Far)?);

        let run_dir = tempfile::Builder::new().prefix("viplane-demo-").tempdir()?;
        let (mut daemon, mut _pass_only) = (None, None);
        if phase == Phase::Protected {
            let rate = format!("{}bit", LINK.rate.bps());
            let flags = ["--iface", IFACE, "--link-rate", &rate, "--xdp", "generic"];
            let started = Daemon::start(&std::env::current_exe()?, &node, run_dir.path(), &flags)?;
            let device = &daemon.insert(started).events()?[0]["devices"][0];
            (self.shaper, self.ingress_hook) =
                (device["shaper"].clone(), device["ingress_hook"].clone());
        } else {
            _pass_only = Some(pass_only_xdp(&node)?);
        }

        let mut job = Collective::connect([&node, &peer], STEP, 1)?;
        let streams = if phase == Phase::Idle { 0 } else { STREAMS };
        let checkpoint = Transfer::start(&node, &storage, 0, streams)?;
        job.run(WARM_UP, &mut stop)?;

        let (mut meter, before) = (fabric.meter(Side::Near)?, checkpoint.received_bytes());
        let started = std::time::Instant::now();
        let times = job.run(MEASURED, &mut stop)?;
        ensure!(!stop(), "the demo was interrupted, and has cleaned up");

        let allreduce = Spread::of(times)?;
        let idle = self.runs.first().map_or(allreduce, |idle| idle.allreduce);
        self.runs.push(Run {
            phase,
            allreduce,
            times_idle: allreduce.median_ms / idle.median_ms,
            link_use: meter.link_use()?,
            checkpoint_bps: Rate::of(checkpoint.received_bytes() - before, started.elapsed()),
        });
        drop(checkpoint);
        let status = daemon.map(|mut daemon| daemon.stop(Signal::SIGTERM)).transpose()?;
        ensure!(status.is_none_or(|status| status.success()), "viplane did not stop cleanly");
        Ok(())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (megabytes, link) = (STEP.bytes as f64 / 1e6, self.link_rate_bps);
        writeln!(
            f,
            "A {megabytes} MB all-reduce and a checkpoint of {STREAMS} streams share a {link} link.\n"
        )?;
        writeln!(
            f,
            "{:24}{:>11}{:>11}{:>12}{:>16}{:>10}",
            "", "median", "p95", "times idle", "checkpoint", "link use"
        )?;
        for Run { phase, allreduce, times_idle, link_use, checkpoint_bps } in &self.runs {
            let Spread { median_ms, p95_ms, .. } = allreduce;
            let checkpoint =
                if *phase == Phase::Idle { "-".into() } else { checkpoint_bps.to_string() };
            let (name, percent) = (phase.description(), link_use * 100.0);
            writeln!(
                f,
                "{name:24}{median_ms:>8.1} ms{p95_ms:>8.1} ms{times_idle:>12.2}{checkpoint:>16}{percent:>9.0}%"
            )?;
        }
        let [shaper, hook] =
            [&self.shaper, &self.ingress_hook].map(|name| name.as_str().unwrap_or("?"));
        writeln!(f, "\nviplane had no config. Shaper: {shaper}. Arrivals classified at: {hook}.")
    }
}
