//! Live trials beside a real Gloo job, on a node with one poor setting and one harmless candidate.
//! The job's own clock checks what the trials claim. Start it with scripts/bench.

#[allow(dead_code, reason = "it has no case for the guest")]
#[path = "../figures.rs"]
mod figures;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use viplane::lab::{Daemon, Host, Link, Scenario, Step, Transfer};
use viplane::policy::Rate;
use viplane::tune::review::Review;

use figures::{Figures, Setting};
use workloads::GlooJob;

const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");
const RATE: Rate = Rate::mbit(1000);
const STEP: Step = Step { compute: Duration::from_millis(50), jitter: 0.05, bytes: 500_000 };
const POOR_CONFIG: &str = "[tuning]\nsteer_windows = false\n";
/// Debian 12's. A window that was offered cannot be taken back, so steering acts only once all are
/// used up. With the 32 MB of later kernels that would take most of a slot.
const TCP_RMEM: &str = "4096 131072 6291456";
const TRIALS: &str = "--live -o out --apply --json --slot 3s --duration 90s --max-bulk-loss 50% \
    --setting steer_windows --setting net.ipv4.tcp_limit_output_bytes=262144";
/// Every path is in the daemon's folder, and the sysctl is its network namespace's.
const PLACES: &str = "--run-dir . --state-dir . --config viplane.toml --sysctl-dir sysctl.d";
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(4);

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Case {
    Gloo,
}

impl figures::Case for Case {
    /// PyTorch is too heavy for the guest.
    fn suits(self, in_guest: bool) -> bool {
        !in_guest
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        let link =
            Link { rate: RATE, buffer_bytes: 1_500_000, congestion: Some(setting.congestion) };
        let stage = Scenario::Ingress.stage(link, 2)?;
        let node = &stage.client;
        node.netns.set_sysctl("ipv4/tcp_rmem", TCP_RMEM)?;
        let daemon = Daemon::configured(VIPLANE.as_ref(), node, Some(RATE), POOR_CONFIG, &[])?;
        let folder = daemon.folder()?;
        let mut job = GlooJob::start(&[node, &stage.ranks[1]], STEP)?;
        job.step()?;
        let dataset = Transfer::start(&stage.storage, node, 0, 8)?;

        let mut figures = measure("before", &mut job, &dataset)?;
        let began = Instant::now();
        let printed = beside(&mut job, || tune(node, folder, TRIALS))?;
        let review: Review = serde_json::from_slice(&printed)?;
        review.findings.iter().for_each(|finding| eprintln!("{}", finding.evidence));
        figures.push(("trials: time in s".into(), began.elapsed().as_secs_f64()));
        figures.push(("trials: changes".into(), review.changes().count() as f64));
        let gain = review.gain.map_or(0.0, |gain| gain.mean * 100.0);
        figures.push(("trials: gain claimed, in % of a step".into(), gain));
        figures.extend(measure("applied", &mut job, &dataset)?);
        beside(&mut job, || tune(node, folder, "--revert"))?;
        figures.extend(measure("reverted", &mut job, &dataset)?);
        Ok(figures)
    }
}

fn tune(node: &Host, folder: &Path, flags: &str) -> Result<Vec<u8>> {
    let mut command = node.netns.command(VIPLANE);
    command.arg("tune").args(flags.split_whitespace()).args(PLACES.split(' '));
    let output = command.current_dir(folder).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "viplane tune {flags} failed");
    Ok(output.stdout)
}

/// Reads the job's steps meanwhile, so that none of them counts for a later measurement.
fn beside<T: Send>(job: &mut GlooJob, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            job.step()?;
        }
        working.join().map_err(|_| anyhow!("the tuner's thread panicked"))?
    })
}

fn measure(when: &str, job: &mut GlooJob, dataset: &Transfer) -> Result<Figures> {
    let mut steps_for = |time| -> Result<_> {
        let (began, before, mut times) = (Instant::now(), dataset.received_bytes(), Vec::new());
        while began.elapsed() < time {
            times.push(job.step()?);
        }
        Ok((times, began.elapsed(), dataset.received_bytes() - before))
    };
    steps_for(WARM_UP)?;
    let (times, span, bytes) = steps_for(MEASURED)?;
    let mean_ms = |total: Duration| total.as_secs_f64() * 1000.0 / times.len() as f64;
    Ok(vec![
        (format!("{when}: mean step in ms"), mean_ms(span)),
        (format!("{when}: mean all-reduce in ms"), mean_ms(times.iter().sum())),
        (format!("{when}: dataset in Mbit/s"), Rate::of(bytes, span).bps() as f64 / 1e6),
    ])
}
