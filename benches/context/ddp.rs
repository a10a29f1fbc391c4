//! A real DistributedDataParallel job with irregular steps, which saves checkpoints across the
//! bottleneck while it trains. Every trial sleeps the same times, so steps compare one by one.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::{Shutdown, shutdown};
use viplane::lab::{Daemon, Host, Side, Spread, Step};

use crate::figures::{Figures, Setting};
use crate::rig::Rig;
use crate::workloads::GlooJob;

const STEP: Step = Step { compute: Duration::from_millis(100), jitter: 0.5, bytes: 6 << 20 };
/// The script saves at every tenth step, so both are whole rounds.
const WARM_UP_STEPS: usize = 20;
const MEASURED_STEPS: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Control {
    /// No checkpoints and no viplane.
    Idle,
    None,
    Forecast,
    Hints,
}

#[derive(Default)]
struct Times {
    steps: Vec<Duration>,
    checkpoints: Vec<Duration>,
}

pub fn run(setting: Setting) -> Result<Figures> {
    let idle = trial(setting, Control::Idle)?;
    let unmanaged = trial(setting, Control::None)?;
    let (forecast, hinted) = (trial(setting, Control::Forecast)?, trial(setting, Control::Hints)?);

    let mut figures = Figures::new();
    for (name, times) in [
        ("no checkpoints", &idle),
        ("no viplane", &unmanaged),
        ("forecast", &forecast),
        ("hints", &hinted),
    ] {
        let mut add = |what: &str, value| figures.push((format!("ddp, {name}: {what}"), value));
        let steps = times.step_spread()?;
        add("median step in ms", steps.median_ms);
        add("p95 step in ms", steps.p95_ms);
        if !times.checkpoints.is_empty() {
            add("p95 delay of a step in ms", times.delay_behind(&idle)?.p95_ms);
            add("median checkpoint in ms", Spread::of(times.checkpoints.clone())?.median_ms);
        }
    }
    let gain = hinted.step_spread()?.p95_ms / forecast.step_spread()?.p95_ms;
    figures.push(("ddp: p95 step with hints over p95 without, under 1".into(), gain));
    Ok(figures)
}

fn trial(setting: Setting, control: Control) -> Result<Times> {
    let mut rig = Rig::new(setting)?;
    let ranks = [&rig.node, &rig.fabric.add_host(Side::Far)?];
    let has_viplane = matches!(control, Control::Forecast | Control::Hints);
    let start = |host| has_viplane.then(|| rig.viplane(host, Some(rig.rate), ""));
    let daemons: Vec<Daemon> = ranks.into_iter().filter_map(start).collect::<Result<_>>()?;
    let store = Store::start(&rig.storage)?;

    let job = GlooJob::start_ddp(&ranks, STEP, |rank, command: &mut Command| {
        if control != Control::Idle {
            command.arg(format!("--save-to={}", store.0.local_addr()?));
        }
        if control == Control::Hints {
            command.arg("--hints").env("VIPLANE_RUN_DIR", daemons[rank].folder()?);
        }
        Ok(())
    })?;
    Times::of(&job, WARM_UP_STEPS)?;
    Times::of(&job, MEASURED_STEPS)
}

impl Times {
    fn of(job: &GlooJob, steps: usize) -> Result<Self> {
        let mut times = Self::default();
        while times.steps.len() < steps {
            let line = job.line()?;
            let (list, seconds) = match line.split_once(' ') {
                Some(("step", seconds)) => (&mut times.steps, seconds),
                Some(("checkpoint", seconds)) => (&mut times.checkpoints, seconds),
                _ => continue,
            };
            list.push(Duration::from_secs_f64(seconds.parse()?));
        }
        Ok(times)
    }

    fn step_spread(&self) -> Result<Spread> {
        Spread::of(self.steps.clone())
    }

    /// The longest steps are mostly those with the most compute, which this takes out.
    fn delay_behind(&self, idle: &Self) -> Result<Spread> {
        let pairs = self.steps.iter().zip(&idle.steps);
        Spread::of(pairs.map(|(step, &idle)| step.saturating_sub(idle)).collect())
    }
}

/// Reads each connection to its end and closes it, until dropped.
struct Store(TcpListener);

impl Store {
    fn start(host: &Host) -> Result<Self> {
        let listener =
            host.netns.enter(|| Ok(TcpListener::bind(SocketAddr::new(host.address, 0))?))?;
        let accepting = listener.try_clone()?;
        thread::spawn(move || {
            for client in accepting.incoming().map_while(Result::ok) {
                let _ =
                    io::copy(&mut io::BufReader::with_capacity(1 << 17, client), &mut io::sink());
            }
        });
        Ok(Self(listener))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}
