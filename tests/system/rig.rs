use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;
use viplane::lab::{Daemon, Fabric, Host, Link, Side, Transfer};
use viplane::policy::Rate;

use crate::workloads::run_lines;

pub const VIPLANE: &str = env!("CARGO_BIN_EXE_viplane");
/// Slow enough for an emulator to fill.
pub const RATE: Rate = Rate::mbit(40);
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

    /// All of the node's settings that viplane could have changed.
    pub fn state(&self) -> String {
        let state = self.run(
            "tc -details qdisc show
             tc filter show dev e0 egress
             tc filter show dev e0 ingress
             ip -details link show
             ip route show",
        );
        // A qdisc's count of references includes passing ones.
        let words: Vec<&str> = state.split(' ').collect();
        words
            .windows(2)
            .filter(|pair| pair[0] != "refcnt")
            .map(|pair| pair[1])
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn checkpoint(&self) -> Transfer {
        Transfer::start(&self.node, &self.peer, 2049, 2).unwrap()
    }
}

pub fn device(daemon: &Daemon) -> Value {
    daemon.status().unwrap()["devices"][0].clone()
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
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
