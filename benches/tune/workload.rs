//! Three unlike workloads: PyTorch on Gloo beside eight bulk streams, under real daemons.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use viplane::lab::{Daemon, Link, Scenario, Stage, Step, Transfer};
use viplane::policy::{Rate, Tunables};

use crate::workloads::GlooJob;

pub const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");
const STATED_RATE: Rate = Rate::mbit(1000);
const STREAMS: usize = 8;
const WARM_UP: Duration = Duration::from_secs(2);
/// A recording has so many steps or more, and so much time.
const RECORDED: (usize, Duration) = (75, Duration::from_secs(12));
/// Queues drain and windows find their size in this time after a change.
const SETTLING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Short,
    Long,
    Shallow,
}

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// The mean.
    pub allreduce_ms: f64,
    pub bulk_mbit: f64,
}

/// A fresh fabric with a fresh job.
pub struct Running {
    job: GlooJob,
    bulk: Transfer,
    daemons: Vec<Daemon>,
    step: Step,
    _stage: Stage,
}

impl Workload {
    pub const ALL: [Self; 3] = [Self::Short, Self::Long, Self::Shallow];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn start(self, congestion: &'static str) -> Result<Running> {
        let step = |ms, jitter, bytes| Step { compute: Duration::from_millis(ms), jitter, bytes };
        let (scenario, buffer_bytes, step) = match self {
            Self::Short => (Scenario::Egress, 1_500_000, step(15, 0.02, 1_000_000)),
            Self::Long => (Scenario::Ingress, 1_500_000, step(150, 0.4, 6_000_000)),
            Self::Shallow => (Scenario::Squeeze, 250_000, step(50, 0.05, 1_500_000)),
        };
        let link = Link { rate: STATED_RATE, buffer_bytes, congestion: Some(congestion) };
        let stage = scenario.stage(link, 2)?;
        let start = |node| Daemon::configured(VIPLANE.as_ref(), node, Some(link.rate), "", &[]);
        let daemons = stage.compute_nodes().map(start).collect::<Result<_>>()?;

        let mut job = GlooJob::start_told(&[&stage.ranks[0], &stage.ranks[1]], step)?;
        // It is always told one step ahead, so that it never waits for us.
        job.tell("step\nstep")?;
        job.step()?;
        let [from, to] = stage.bulk_ends();
        let bulk = Transfer::start(from, to, 0, STREAMS)?;
        let mut running = Running { job, bulk, daemons, step, _stage: stage };
        running.steps(WARM_UP)?;
        Ok(running)
    }
}

impl Running {
    fn steps(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let (began, mut times) = (Instant::now(), Vec::new());
        while began.elapsed() < time {
            self.job.tell("step")?;
            times.push(self.job.step()?);
        }
        Ok(times)
    }

    /// On every node, as a fleet would. The job gets new connections, because after a long queue
    /// TCP keeps a small window for many seconds, which would slow the settings that come next.
    fn set(&mut self, tuning: &Tunables) -> Result<()> {
        let config = format!("[tuning]\n{}", toml::to_string(tuning)?);
        for daemon in &self.daemons {
            std::fs::write(daemon.folder()?.join("viplane.toml"), &config)?;
            daemon.ask(json!({ "request": "reload" }))?;
        }
        self.steps(SETTLING / 4)?;
        self.job.tell("reconnect")?;
        self.steps(SETTLING).map(drop)
    }

    pub fn measure(&mut self, tuning: &Tunables, time: Duration) -> Result<Measured> {
        self.set(tuning)?;
        let (began, before) = (Instant::now(), self.bulk.received_bytes());
        let times = self.steps(time)?;
        let (elapsed, bytes) = (began.elapsed(), self.bulk.received_bytes() - before);

        // A slot that drew long gaps would favour bulk, so its bytes are scaled to the mean gap.
        let (count, reducing) = (times.len() as u32, times.iter().sum::<Duration>());
        let computing = self.step.compute * count;
        let share_of_gaps = computing.div_duration_f64(computing + reducing);
        let in_gaps = Rate::of(bytes, elapsed.saturating_sub(reducing));
        Ok(Measured {
            allreduce_ms: (reducing / count).as_secs_f64() * 1000.0,
            bulk_mbit: in_gaps.scaled(share_of_gaps).bps() as f64 / 1e6,
        })
    }

    pub fn record(&mut self, tuning: &Tunables, file: &Path) -> Result<()> {
        self.set(tuning)?;
        let mut command = Command::new(VIPLANE);
        command.args(["record", "--duration", "2m", "--run-dir"]).arg(self.daemons[0].folder()?);
        let mut recorder = command.arg("-o").arg(file).spawn()?;
        let mut steps = self.steps(RECORDED.1)?.len();
        while steps < RECORDED.0 {
            steps += self.steps(SETTLING)?.len();
        }
        kill(Pid::from_raw(recorder.id() as i32), Signal::SIGINT)?;
        ensure!(recorder.wait()?.success(), "viplane record failed");
        Ok(())
    }
}
