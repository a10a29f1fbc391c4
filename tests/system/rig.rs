use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use viplane::lab::{Daemon, Fabric, Host, Link, Netns, Side, Transfer};
use viplane::policy::Rate;

use crate::workloads::{host_state, run_lines};

pub const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");
/// Slow enough for an emulator to fill.
pub const RATE: Rate = Rate::mbit(40);
/// Enough for an emulator that shares its core.
const PATIENCE: Duration = Duration::from_secs(90);
pub const BULK_RULE: &str = "[[rule]]\nname = 'checkpoints'\nlane = 'bulk'\nport = 2049\n";

pub struct Rig {
    pub fabric: Fabric,
    pub node: Host,
    pub peer: Host,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    pub fn new() -> Self {
        Self::with_queues(1)
    }

    pub fn with_queues(queues: u32) -> Self {
        let link = Link { rate: RATE, buffer_bytes: 300_000, congestion: Some("cubic") };
        let mut fabric = Fabric::new(link).expect("these tests need root");
        let node = fabric.add_host_with_queues(Side::Near, queues).unwrap();
        Self { peer: fabric.add_host(Side::Far).unwrap(), fabric, node }
    }

    pub fn start(&self, config: &str, flags: &[&str]) -> Daemon {
        Daemon::configured(Path::new(VIPLANE), &self.node, Some(RATE), config, flags).unwrap()
    }

    /// Runs to its end on the node, in `folder`.
    pub fn viplane(&self, folder: &Path, arguments: &str) -> Ran {
        self.program(folder, &format!("{VIPLANE} {arguments}"))
    }

    pub fn program(&self, folder: &Path, line: &str) -> Ran {
        let mut command = self.node.netns.command("timeout");
        let output = command.arg("60").args(line.split(' ')).current_dir(folder).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    pub fn run(&self, lines: &str) -> String {
        run_lines(&self.node, lines).unwrap()
    }

    pub fn state(&self) -> String {
        host_state(&self.node).unwrap()
    }

    /// Runs a command that talks to this daemon.
    pub fn command(&self, daemon: &Daemon, arguments: &str) -> Ran {
        self.viplane(daemon.folder().unwrap(), &format!("{arguments} --run-dir ."))
    }

    /// Another run with the same folder and config.
    pub fn start_after(&self, earlier: &Daemon, flags: &[&str]) -> Daemon {
        let folder = earlier.folder().unwrap();
        let config = folder.join("viplane.toml").display().to_string();
        let flags = [&["--config", &config, "--link-rate", "40mbit"], flags].concat();
        Daemon::start(Path::new(VIPLANE), &self.node, folder, &flags).unwrap()
    }

    /// A namespace that the node routes for, with the address 10.77.1.9.
    pub fn container(&self) -> Netns {
        let container = Netns::new().unwrap();
        self.node.netns.set_sysctl("ipv4/ip_forward", "1").unwrap();
        self.node.netns.set_sysctl("ipv4/conf/all/proxy_arp", "1").unwrap();
        self.run(&format!(
            "ip link add pod up type veth peer name eth0 netns {}\nip route add 10.77.1.9 dev pod",
            container.path()
        ));
        run_lines(&container, "ip link set eth0 up\nip address add 10.77.1.9/32 dev eth0\nip route add 10.77.0.0/16 dev eth0").unwrap();
        container
    }

    pub fn checkpoint(&self) -> Transfer {
        Transfer::start(&self.node, &self.peer, 2049, 2).unwrap()
    }
}

pub fn bind(host: &Host, port: u16) -> std::net::UdpSocket {
    host.netns.enter(|| Ok(std::net::UdpSocket::bind((host.address, port))?)).unwrap()
}

pub fn device(daemon: &Daemon) -> Value {
    daemon.status().unwrap()["devices"][0].clone()
}

/// As `viplane flows` lists them, the busiest first.
pub fn flows(daemon: &Daemon) -> Vec<Value> {
    daemon.ask(json!({ "request": "flows" })).unwrap()["flows"].as_array().unwrap().clone()
}

/// Waits until the flow with this port at either end has this lane and reason.
#[track_caller]
pub fn assert_verdict(daemon: &Daemon, port: u16, lane: &str, reason: &str) -> Value {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let answer = daemon.ask(json!({ "request": "explain", "ends": [port] })).unwrap();
        let flow = &answer["flows"][0];
        if flow["lane"] == lane && flow["reason"] == reason {
            return flow.clone();
        }
        assert!(Instant::now() < deadline, "port {port} is not {lane} by {reason}: {flow}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A cgroup of the test's own, so that no hook and no rule meets another process.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new() -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount =
            mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup2 is mounted");
        let name = format!("viplane-test-{}-{}", std::process::id(), fastrand::u32(..));
        Self::at(Path::new(mount.split(' ').nth(1).unwrap()).join(name))
    }

    pub fn child(&self, name: &str) -> Self {
        Self::at(self.0.join(name))
    }

    fn at(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn assert_flows(transfer: &Transfer) {
    let before = transfer.received_bytes();
    eventually("the transfer moves", || transfer.received_bytes() > before + 1_000_000);
    assert!(transfer.is_unbroken());
}
