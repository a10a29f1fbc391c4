//! Bonds, VLANs, WireGuard and a CNI's fq, which need the guests' modules.

use std::io::Write;
use std::process::Stdio;

use viplane::lab::{Host, Side, Transfer};

use crate::neighbours::nth;
use crate::rig::{BULK_RULE, Rig, assert_flows, assert_verdict, bind, device, eventually};
use crate::wire;
use crate::workloads::run_lines;

/// The node and its router, as hosts at two ends of some device that `lines` makes on each.
/// `END` in them is 1 or 2, and `CABLE` the device that joins them.
fn join(rig: &Rig, lines: &str, device: &str, subnet: u8) -> [Host; 2] {
    [(&rig.node.netns, "e0", 1), (rig.fabric.router(Side::Near), "port1", 2)].map(|(netns, cable, end)| {
        let (address, ipv6) = (format!("10.78.{subnet}.{end}"), format!("fd78:{subnet}::{end}"));
        let addresses = format!("ip address add {address}/24 dev {device}\nip address add {ipv6}/64 dev {device} nodad");
        run_lines(netns, &format!("{lines}\n{addresses}").replace("CABLE", cable).replace("END", &end.to_string())).unwrap();
        Host { netns: netns.clone(), address: address.parse().unwrap(), ipv6: ipv6.parse().unwrap() }
    })
}

#[test]
fn a_bonds_members_are_shaped_and_charged_once_and_a_failover_changes_nothing() {
    let rig = Rig::new();
    let router = rig.fabric.router(Side::Near);
    for member in ["m0", "m1"] {
        rig.run(&format!(
            "ip link add {member} type veth peer name {member} netns {}",
            router.path()
        ));
    }
    let bond = "ip link add bond type bond mode active-backup miimon 50\nip link set m0 master bond\nip link set m1 master bond\nip link set bond up";
    let [node, peer] = join(&rig, bond, "bond", 0);
    let daemon = rig.start(BULK_RULE, &["--iface", "bond"]);
    let members = || daemon.status().unwrap()["devices"].as_array().unwrap().clone();
    let sent = || {
        members()
            .iter()
            .map(|member| member["egress"]["bulk"]["bytes"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert!(
        members().iter().all(|member| member["carries"] == "bond" && member["shaping"] == true)
    );
    assert!(rig.run("tc qdisc show dev bond root").contains("noqueue"));

    let [mut job, _far] = node.connect(&peer, 1001).unwrap();
    job.write_all(&wire::nccl()).unwrap();
    let (socket, _sink) = (bind(&node, 0), bind(&peer, 2049));
    let send = || socket.send_to(&[1; 958], (peer.address, 2049)).unwrap();
    send();
    eventually("the first member has it", || sent() == [1000, 0]);
    run_lines(router, "ip link set m0 down").unwrap();
    eventually("the bond has failed over", || {
        rig.run("ip -details link show bond").contains("active_slave m1")
    });
    send();
    eventually("the second has it", || sent() == [1000, 1000]);
    job.write_all(b"more").unwrap();
    assert_verdict(&daemon, 1001, "vip", "nccl");
    assert_flows(&Transfer::start(&node, &peer, 2049, 1).unwrap());
}

#[test]
fn tags_make_no_difference_offloaded_or_not() {
    let rig = Rig::new();
    let one = join(&rig, "ip link add one link CABLE up type vlan protocol 802.1ad id 5", "one", 1);
    let two = join(&rig, "ip link add two link one up type vlan id 6", "two", 2);
    let daemon = rig.start("", &["--iface", "two"]);
    assert_eq!(device(&daemon)["iface"], "e0");

    let (none, mut port) = ([rig.node.clone(), rig.peer.clone()], 1000);
    for offload in ["on", "off"] {
        let features =
            format!("txvlan {offload} rxvlan {offload} tx-vlan-stag-hw-insert {offload}");
        rig.run(&format!("ethtool -K e0 {features}"));
        run_lines(rig.fabric.router(Side::Near), &format!("ethtool -K port1 {features}")).unwrap();
        for [node, peer] in [&none, &one, &two] {
            for (from, to) in [(node.clone(), peer.clone()), (peer.over_ipv6(), node.over_ipv6())] {
                port += 1;
                let [mut job, _far] = from.connect(&to, port).unwrap();
                job.write_all(&wire::nccl()).unwrap();
                assert_verdict(&daemon, port, "vip", "nccl");
            }
        }
    }
}

#[test]
fn wireguard_is_reported_as_opaque_and_its_own_device_shows_the_lanes() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let ends = join(&rig, "ip link add wg0 up type wireguard", "wg0", 3);
    let keys = ["a", "b"].map(|name| {
        let file = folder.path().join(name);
        std::fs::write(&file, rig.run("wg genkey")).unwrap();
        let public = rig
            .node
            .netns
            .command("wg")
            .arg("pubkey")
            .stdin(Stdio::from(std::fs::File::open(&file).unwrap()))
            .output();
        (file, String::from_utf8(public.unwrap().stdout).unwrap())
    });
    for (own, other) in [(0, 1), (1, 0)] {
        let peer = format!(
            "peer {} allowed-ips 10.78.3.0/24 endpoint 10.77.1.{}:7000",
            keys[other].1.trim(),
            own + 1
        );
        run_lines(
            &ends[own],
            &format!("wg set wg0 listen-port 7000 private-key {} {peer}", keys[own].0.display()),
        )
        .unwrap();
    }
    let daemon = rig.start(BULK_RULE, &["--iface", "e0", "--iface", "wg0"]);
    let _checkpoint = Transfer::start(&ends[0], &ends[1], 2049, 1).unwrap();
    assert_eq!(assert_verdict(&daemon, 2049, "bulk", "rule")["iface"], "wg0");
    eventually("it has been heavy", || {
        assert_verdict(&daemon, 7000, "standard", "default")["opaque"] == true
    });
    assert_eq!(device(&daemon)["egress"]["bulk"]["bytes"], 0);
}

#[test]
fn a_cnis_fq_is_shared_and_left_as_it_was() {
    let rig = Rig::with_queues(2);
    let cni = "tc qdisc replace dev e0 root handle 8002: mq\ntc qdisc replace dev e0 parent 8002:1 handle 1: fq\ntc qdisc replace dev e0 parent 8002:2 handle 2: fq";
    let qdiscs = || {
        rig.run("tc qdisc show dev e0")
            .lines()
            .filter(|line| !line.contains("clsact"))
            .collect::<String>()
    };
    for cni_is_first in [true, false] {
        let early = (!cni_is_first).then(|| rig.start(BULK_RULE, &[]));
        rig.run(cni);
        let (theirs, daemon) = (qdiscs(), early.unwrap_or_else(|| rig.start(BULK_RULE, &[])));
        eventually("it is shared", || {
            device(&daemon)["shares_fq"] == true && device(&daemon)["shaping"] == true
        });
        assert_flows(&rig.checkpoint());
        assert_eq!(qdiscs(), theirs);
        drop(daemon);
        assert_eq!(qdiscs(), theirs);
        rig.run("tc qdisc del dev e0 root");
    }
}

#[test]
fn no_queue_is_left_without_fq_unreported() {
    let rig = Rig::with_queues(4);
    let paced = || rig.run("tc qdisc show dev e0").matches("qdisc fq ").count();
    rig.run("ethtool -L e0 tx 2");
    let mut daemon = rig.start("", &[]);
    rig.run("ethtool -L e0 tx 4");
    eventually("the new queues have fq", || paced() == 4);

    rig.run("tc qdisc replace dev e0 parent 7669:3 handle 5: pfifo");
    assert!(nth(&mut daemon, 1, "shaping_lost")["message"].as_str().unwrap().contains("pfifo 5:"));
    rig.run("tc qdisc del dev e0 parent 7669:3");
    nth(&mut daemon, 1, "shaping_restored");
    assert_eq!(paced(), 4);
}
