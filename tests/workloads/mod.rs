//! Real programs as workloads, for the tests and the benchmarks.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use viplane::lab::{Host, IFACE, Step};

pub const IPERF_PORT: u16 = 5201;

/// Killed when dropped.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Result<(Self, Lines<BufReader<ChildStdout>>)> {
        let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child =
            started.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        Ok((Self(child), lines))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An unmodified PyTorch job, with a rank on each host.
pub struct GlooJob {
    ranks: Vec<(Process, Lines<BufReader<ChildStdout>>)>,
    _store: TempDir,
}

impl GlooJob {
    pub fn start(hosts: &[&Host], step: Step) -> Result<Self> {
        let store = tempfile::tempdir()?;
        let rank = |(rank, host): (usize, &&Host)| {
            // Debian's PyTorch is for Debian's Python.
            let python = std::env::var("VIPLANE_TORCH_PYTHON").unwrap_or("/usr/bin/python3".into());
            let mut command = host.netns.command(python);
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/gloo_job.py"));
            command.args([
                format!("--rank={rank}"),
                format!("--ranks={}", hosts.len()),
                format!("--store={}/store", store.path().display()),
                format!("--bytes={}", step.bytes),
                format!("--compute={}", step.compute.as_secs_f64()),
                format!("--jitter={}", step.jitter),
            ]);
            Process::start(command.env("GLOO_SOCKET_IFNAME", IFACE))
        };
        Ok(Self {
            ranks: hosts.iter().enumerate().map(rank).collect::<Result<_>>()?,
            _store: store,
        })
    }

    /// Waits for the next all-reduce, and returns how long it took.
    pub fn step(&mut self) -> Result<Duration> {
        let line = self.ranks[0].1.next().context("the job has ended")??;
        Ok(Duration::from_secs_f64(line.parse()?))
    }
}

impl Drop for GlooJob {
    /// All at once, or the survivors would report their lost peer.
    fn drop(&mut self) {
        self.ranks.iter_mut().for_each(|(rank, _)| drop(rank.0.kill()));
    }
}

pub struct Iperf {
    _ends: [(Process, Lines<BufReader<ChildStdout>>); 2],
}

impl Iperf {
    /// Runs for at most five minutes. `flags` are the client's.
    pub fn start(client: &Host, server: &Host, flags: &[&str]) -> Result<Self> {
        let iperf = |host: &Host, role: &[&str]| {
            let mut command = host.netns.command("iperf3");
            command.args(["--forceflush", "--interval=0", &format!("--port={IPERF_PORT}")]);
            Process::start(command.args(role).stderr(Stdio::null()))
        };
        let mut listening = iperf(server, &["--server", "--one-off"])?;
        let ready =
            listening.1.by_ref().map_while(Result::ok).any(|line| line.contains("listening"));
        ensure!(ready, "the iperf3 server did not start");

        let target = format!("--client={}", server.address);
        let mut sending = iperf(client, &[&[&target, "--time=300"], flags].concat())?;
        let started =
            sending.1.by_ref().map_while(Result::ok).any(|line| line.contains("connected to"));
        ensure!(started, "the iperf3 client did not connect");
        Ok(Self { _ends: [sending, listening] })
    }
}
