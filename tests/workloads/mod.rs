//! Real programs as workloads, for the tests and the benchmarks.
#![allow(dead_code, reason = "each test and benchmark uses only some")]

pub mod guest;
pub mod profiled;
pub mod stacks;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use viplane::datapath::tcx_programs;
use viplane::host::{Device, Netlink};
use viplane::lab::{Host, IFACE, Netns, Step};
use viplane::policy::Direction;

pub const IPERF_PORT: u16 = 5201;
const PATIENCE: Duration = Duration::from_secs(60);

/// Debian's modules are for Debian's Python.
pub const PYTHON: &str = "/usr/bin/python3";

pub fn script(name: &str) -> String {
    format!("{}/tests/workloads/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn torch_python() -> String {
    std::env::var("VIPLANE_TORCH_PYTHON").unwrap_or(PYTHON.into())
}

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

/// All of a host's settings that viplane could have changed.
pub fn host_state(host: &Host) -> Result<String> {
    let state = run_lines(
        host,
        "tc -details qdisc show
         tc filter show dev e0 egress
         tc filter show dev e0 ingress
         ip -details link show
         ip route show
         grep -rs . /proc/sys/net/ipv4 /proc/sys/net/core/somaxconn --exclude=flush --exclude=tcp_fastopen_key",
    )?;
    // Two of the numbers are counts, and no settings.
    let words: Vec<&str> = state.split(' ').collect();
    let kept: Vec<&str> = words
        .windows(2)
        .filter(|pair| !["refcnt", "direct_packets_stat"].contains(&pair[0]))
        .map(|pair| pair[1])
        .collect();
    Ok(format!("{}\nprograms: {}", kept.join(" "), egress_programs(host)?))
}

/// As links and as filters.
pub fn egress_programs(host: &Host) -> Result<usize> {
    let linked = host.netns.enter(|| {
        let device = Device::named(&mut Netlink::open()?, IFACE)?;
        Ok(tcx_programs(device.index, Direction::Egress).unwrap_or_default().len())
    })?;
    Ok(linked + run_lines(host, "tc filter show dev e0 egress")?.matches(" handle ").count())
}

/// Killed when dropped, with the process group that it leads.
pub struct Process {
    child: Child,
    stop: Signal,
    lines: Receiver<String>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
        let mut child =
            started.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let read = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        let (sender, lines) = unbounded();
        thread::spawn(move || read.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { child, stop: Signal::SIGKILL, lines })
    }

    /// For one that has something to put back.
    pub fn stopped_gently(mut self) -> Self {
        self.stop = Signal::SIGTERM;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("no stdin")?, "{line}")?)
    }

    pub fn line(&self) -> Result<String> {
        self.lines.recv_timeout(PATIENCE).context("the program has ended or hangs")
    }

    pub fn wait_for(&self, text: &str) -> Result<()> {
        while !self.line()?.contains(text) {}
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid() as i32), self.stop);
        let _ = self.child.wait();
    }
}

/// A PyTorch job, with a rank on each host.
pub struct GlooJob {
    ranks: Vec<Process>,
}

impl GlooJob {
    pub fn start(hosts: &[&Host], step: Step) -> Result<Self> {
        Self::start_with(&torch_python(), hosts, step)
    }

    /// With ddp_job.py, which can import our Python package. `adjust` is given each rank.
    pub fn start_ddp(
        hosts: &[&Host],
        step: Step,
        adjust: impl Fn(usize, &mut Command) -> Result<()>,
    ) -> Result<Self> {
        Self::start_script(&torch_python(), "ddp_job.py", hosts, step, |rank, command| {
            adjust(rank, command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/python")))
        })
    }

    /// It takes a step for each "step" that it is told, and new connections at "reconnect".
    pub fn start_told(hosts: &[&Host], step: Step) -> Result<Self> {
        Self::start_script(&torch_python(), "gloo_job.py", hosts, step, |_, command| {
            command.arg("--told");
            Ok(())
        })
    }

    pub fn tell(&mut self, order: &str) -> Result<()> {
        self.ranks.iter_mut().try_for_each(|rank| rank.tell(order))
    }

    fn start_with(python: &str, hosts: &[&Host], step: Step) -> Result<Self> {
        Self::start_script(python, "gloo_job.py", hosts, step, |_, _| Ok(()))
    }

    fn start_script(
        python: &str,
        name: &str,
        hosts: &[&Host],
        step: Step,
        adjust: impl Fn(usize, &mut Command) -> Result<()>,
    ) -> Result<Self> {
        let rank = |(rank, host): (usize, &&Host)| {
            let mut command = host.netns.command(python);
            command.arg(script(name));
            command.args([
                format!("--rank={rank}"),
                format!("--ranks={}", hosts.len()),
                format!("--store={}:29500", hosts[0].address),
                format!("--bytes={}", step.bytes),
                format!("--compute={}", step.compute.as_secs_f64()),
                format!("--jitter={}", step.jitter),
            ]);
            adjust(rank, &mut command)?;
            Process::start(
                command.env("GLOO_SOCKET_IFNAME", IFACE).env("TORCH_CPP_LOG_LEVEL", "ERROR"),
            )
        };
        let ranks = hosts.iter().enumerate().map(rank).collect::<Result<_>>()?;
        Ok(Self { ranks })
    }

    /// The next that rank 0 prints.
    pub fn line(&self) -> Result<String> {
        self.ranks[0].line()
    }

    /// Waits for the next all-reduce, and returns how long it took.
    pub fn step(&mut self) -> Result<Duration> {
        loop {
            // Some releases of Gloo also say that they have connected.
            if let Ok(seconds) = self.line()?.parse() {
                return Ok(Duration::from_secs_f64(seconds));
            }
        }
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
