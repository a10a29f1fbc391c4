//! Soft-RoCE and ethtool's statistics, from a real kernel.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use viplane::policy::PerDirection;
use viplane::rdma::{Ethtool, Meter, PortReport, RdmaSettings, StatisticsSource};

use crate::rig::{Rig, VIPLANE, eventually};
use crate::workloads::Process;

const ENDS: [&str; 2] = ["roce1", "roce2"];
const MESSAGES: u64 = 50;
/// One packet's worth.
const MESSAGE_BYTES: u64 = 1024;

/// In the guest's first namespace.
fn run(lines: &str) -> String {
    let one = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let output = Command::new("timeout").arg("90").args(words).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    lines.lines().map(one).collect()
}

/// A cable with a Soft-RoCE port at each end: rxe_roce1/1 on roce1, and so on. Both are in the
/// guest's first namespace, since these kernels' Soft-RoCE works in no other.
struct SoftRoce;

impl SoftRoce {
    fn new() -> Self {
        // Only a guest has this program, so nothing is loaded anywhere else.
        run(
            "/run/modprobe rdma_rxe\nip link set lo up\nip link add roce1 type veth peer name roce2",
        );
        for (end, host) in ENDS.into_iter().zip(1..) {
            // Each end's peer is an address of this same host.
            fs::write(format!("/proc/sys/net/ipv4/conf/{end}/accept_local"), "1").unwrap();
            run(&format!(
                "ip link set {end} addrgenmode none
                 ip address add 10.79.0.{host}/24 dev {end}
                 ip link set {end} up
                 rdma link add rxe_{end} type rxe netdev {end}"
            ));
        }
        Self
    }

    /// Each end sends the other `MESSAGES`.
    fn exchange(&self) {
        // The second GID is the IPv4 address.
        let end =
            |end| format!("ibv_rc_pingpong -d rxe_{end} -g 1 -e -n {MESSAGES} -s {MESSAGE_BYTES}");
        std::thread::scope(|scope| {
            scope.spawn(|| run(&end(ENDS[1])));
            eventually("the server listens", || !run("ss -Hltn sport = 18515").is_empty());
            run(&format!("{} 127.0.0.1", end(ENDS[0])));
        });
    }

    /// viplane on the first end.
    fn start_daemon(&self, config: &str) -> Daemon {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("viplane.toml"), config).unwrap();
        let flags =
            "run --iface roce1 --link-rate 40mbit --config viplane.toml --run-dir . --state-dir .";
        let mut command = Command::new(VIPLANE);
        let process = Process::start(command.args(flags.split(' ')).current_dir(&folder)).unwrap();
        process.wait_for("\"ready\"").unwrap();
        Daemon { _process: process.stopped_gently(), folder }
    }
}

impl Drop for SoftRoce {
    fn drop(&mut self) {
        // The ports go with their devices.
        let _ = Command::new("ip").args(["link", "delete", ENDS[0]]).status();
    }
}

struct Daemon {
    _process: Process,
    folder: tempfile::TempDir,
}

impl Daemon {
    fn status(&self) -> Value {
        let line = format!("{VIPLANE} status --json --run-dir {}", self.folder.path().display());
        serde_json::from_str(&run(&line)).unwrap()
    }
}

fn report(meter: &mut Meter, name: &str) -> PortReport {
    meter.survey().into_iter().find(|port| port.name == name).expect(name)
}

#[test]
fn soft_roce_is_reported_and_counted_once_as_vip() {
    let roce = SoftRoce::new();
    let daemon = roce.start_daemon("[rdma]\nprotect = true");
    let (mut meter, managed) = (Meter::new(Path::new("/sys")), [ENDS[0].to_owned()]);
    let settings = RdmaSettings { protect: true, ..Default::default() };
    let before = report(&mut meter, "rxe_roce1/1");
    assert!(before.active && before.is_software && before.carriers == managed, "{before:?}");
    meter.unseen_bytes(&managed, &settings);

    roce.exchange();
    assert_eq!(meter.unseen_bytes(&managed, &settings)[ENDS[0]], PerDirection::default());
    eventually("the port has counted the messages", || {
        let after = report(&mut meter, "rxe_roce1/1");
        after.sent_packets.unwrap() >= before.sent_packets.unwrap() + MESSAGES
            && after.received_packets.unwrap() >= before.received_packets.unwrap() + MESSAGES
    });
    eventually("the vip lane has them", || {
        let device = &daemon.status()["devices"][0];
        let vip_bytes = |way: &str| device[way]["vip"]["bytes"].as_u64().unwrap();
        vip_bytes("egress").min(vip_bytes("ingress")) >= MESSAGES * MESSAGE_BYTES
    });
    eventually("the daemon reports the port", || {
        let port = &daemon.status()["rdma"][0];
        port["is_software"] == true && port["sent_packets"].as_u64() >= Some(MESSAGES)
    });

    drop((daemon, roce));
    eventually("the ports are gone", || {
        meter.survey().iter().all(|port| !port.name.contains("roce"))
    });
}

#[test]
fn a_port_on_a_vlan_of_a_bond_is_carried_by_the_members() {
    run("/run/modprobe rdma_rxe
         ip link add lag type bond mode active-backup
         ip link add lag1 master lag type veth peer name lag2
         ip link set lag2 master lag
         ip link set lag up
         ip link add lag.5 link lag up type vlan id 5
         ip link add lag.5m link lag.5 up type macvlan
         rdma link add on_lag type rxe netdev lag.5m");
    let mut meter = Meter::new(Path::new("/sys"));
    let port = report(&mut meter, "on_lag/1");
    run("rdma link delete on_lag\nip link delete lag\nip link delete lag1");
    assert_eq!(port.carriers, ["lag1", "lag2"], "{port:?}");
}

#[test]
fn statistics_are_those_that_ethtool_prints_however_many_there_are() {
    let rig = Rig::with_queues(4);
    let ours = |device: &str| {
        let read = || Ok(Ethtool.names(device).zip(Ethtool.values(device)));
        let (names, values) = rig.node.netns.enter(read).unwrap()?;
        assert_eq!(names.len(), values.len());
        let line = |(name, value)| format!("{name}: {value}");
        Some(names.into_iter().zip(values).map(line).collect::<Vec<_>>())
    };
    let counts = [4, 1].map(|queues| {
        rig.run(&format!("ethtool -L e0 rx {queues} tx {queues}"));
        let printed = rig.run("ethtool -S e0");
        let theirs: Vec<&str> = printed.lines().skip(1).map(str::trim).collect();
        assert_eq!(ours("e0").unwrap(), theirs);
        theirs.len()
    });
    assert!(counts[0] > counts[1] && counts[1] > 0, "{counts:?}");
    assert_eq!(ours("absent"), None);
    rig.run("ip link add bare type bridge");
    assert_eq!(ours("bare"), Some(Vec::new()));
}
