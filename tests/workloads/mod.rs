//! Real programs as workloads, for the tests and the benchmarks.
#![allow(dead_code, reason = "each test and benchmark uses only some")]

pub mod guest;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, unbounded};
use tempfile::TempDir;
use viplane::lab::{Host, IFACE, Netns, Step};

pub const IPERF_PORT: u16 = 5201;
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs each line as a command, and returns all that they printed.
pub fn run_lines(netns: &impl AsRef<Netns>, lines: &str) -> Result<String> {
    let mut printed = String::new();
    for line in lines.lines() {
        let mut words = line.split_whitespace();
        let program = words.next().context("an empty command")?;
        let output = netns.as_ref().command(program).args(words).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        printed += &String::from_utf8_lossy(&output.stdout);
    }
    Ok(printed)
}

/// Killed when dropped.
struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child =
            started.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let read = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        let (sender, lines) = unbounded();
        thread::spawn(move || read.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { child, lines })
    }

    fn line(&self) -> Result<String> {
        self.lines.recv_timeout(PATIENCE).context("the program has ended or hangs")
    }

    fn wait_for(&self, text: &str) -> Result<()> {
        while !self.line()?.contains(text) {}
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// An unmodified PyTorch job, with a rank on each host.
pub struct GlooJob {
    ranks: Vec<Process>,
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
        let ranks = hosts.iter().enumerate().map(rank).collect::<Result<_>>()?;
        Ok(Self { ranks, _store: store })
    }

    /// Waits for the next all-reduce, and returns how long it took.
    pub fn step(&mut self) -> Result<Duration> {
        Ok(Duration::from_secs_f64(self.ranks[0].line()?.parse()?))
    }
}

impl Drop for GlooJob {
    /// All at once, or the survivors would report their lost peer.
    fn drop(&mut self) {
        self.ranks.iter_mut().for_each(|rank| drop(rank.child.kill()));
    }
}

pub struct Iperf {
    _ends: [Process; 2],
}

impl Iperf {
    /// Runs for at most five minutes. `flags` are the client's.
    pub fn start(client: &Host, server: &Host, flags: &[&str]) -> Result<Self> {
        let iperf = |host: &Host, role: &[&str]| {
            let mut command = host.netns.command("iperf3");
            // Its output is flushed only with a report, so the first must come soon.
            command.args(["--forceflush", "--interval=0.5", &format!("--port={IPERF_PORT}")]);
            Process::start(command.args(role).stderr(Stdio::null()))
        };
        let listening = iperf(server, &["--server", "--one-off"])?;
        listening.wait_for("listening").context("the iperf3 server did not start")?;

        let target = format!("--client={}", server.address);
        let sending = iperf(client, &[&[&target, "--time=300"], flags].concat())?;
        sending.wait_for("connected to").context("the iperf3 client did not connect")?;
        Ok(Self { _ends: [sending, listening] })
    }
}
