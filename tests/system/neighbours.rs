//! Other programs on the same device, and devices that come and go.

use serde_json::Value;
use viplane::lab::baseline::{beside_a_program, pass_only_xdp};
use viplane::lab::{Daemon, Side};

use crate::rig::{BULK_RULE, Rig, assert_flows, device, eventually};
use crate::workloads::run_lines;

/// Waits until so many events have this type or code, and returns the last.
pub fn nth(daemon: &mut Daemon, count: usize, kind: &str) -> Value {
    let all = |daemon: &mut Daemon| -> Vec<Value> {
        daemon
            .events()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == kind || event["code"] == kind)
            .cloned()
            .collect()
    };
    eventually(&format!("{kind} has come {count} times"), || all(daemon).len() >= count);
    all(daemon).swap_remove(count - 1)
}

#[test]
fn programs_before_and_after_ours_see_every_packet_and_outlive_our_stop() {
    let rig = Rig::new();
    let check = |behind: &dyn Fn() -> u64, daemon: Daemon, ahead: &dyn Fn() -> u64| {
        let assert_both_count = || {
            let (socket, before) = (crate::rig::bind(&rig.node, 0), [ahead(), behind()]);
            (0..50).for_each(|_| drop(socket.send_to(b"x", (rig.peer.address, 2049))));
            eventually("both have counted", || {
                ahead() >= before[0] + 50 && behind() >= before[1] + 50
            });
        };
        assert_both_count();
        eventually("ours has counted", || device(&daemon)["egress"]["bulk"]["packets"] == 50);
        drop(daemon);
        assert_both_count();
    };
    beside_a_program(&rig.node, true, |behind| {
        let daemon = rig.start(BULK_RULE, &[]);
        beside_a_program(&rig.node, false, |ahead| check(behind, daemon, ahead)).unwrap();
    })
    .unwrap();
}

#[test]
fn being_shadowed_is_reported() {
    let rig = Rig::new();
    let (mut daemon, checkpoint) = (rig.start("", &[]), rig.checkpoint());
    assert_flows(&checkpoint);
    assert_eq!(device(&daemon)["shadowed"], false);
    beside_a_program(&rig.node, true, |_| {
        assert!(nth(&mut daemon, 1, "shadowed")["message"].as_str().unwrap().contains("egress"));
        assert_eq!(device(&daemon)["shadowed"], true);
        assert_flows(&checkpoint);
    })
    .unwrap();
}

#[test]
fn what_is_removed_is_repaired_but_never_in_a_loop() {
    let rig = Rig::new();
    let (mut daemon, checkpoint) = (rig.start(BULK_RULE, &["--without", "tcx"]), rig.checkpoint());
    let removals =
        ["tc qdisc del dev e0 root", "tc filter del dev e0 egress", "tc qdisc del dev e0 clsact"];
    for (count, removal) in (1..).zip(removals) {
        rig.run(removal);
        nth(&mut daemon, count, "shaping_restored");
        assert!(
            rig.state().contains(" 7669: dev e0 root") && rig.state().ends_with("programs: 1"),
            "{removal}"
        );
    }
    rig.run(removals[1]);
    assert!(
        nth(&mut daemon, 4, "shaping_lost")["message"]
            .as_str()
            .unwrap()
            .contains("keeps happening")
    );
    assert_flows(&checkpoint);
    assert!(device(&daemon)["shaping"] == false && rig.state().ends_with("programs: 0"));
    assert_eq!(rig.command(&daemon, "reload").code, 0);
    nth(&mut daemon, 4, "shaping_restored");

    rig.run("tc qdisc replace dev e0 root handle 1: tbf rate 1gbit burst 1m limit 1m");
    assert!(nth(&mut daemon, 5, "shaping_lost")["message"].as_str().unwrap().contains("tbf 1:"));
    drop(daemon);
    assert!(rig.state().contains("tbf 1: dev e0 root"));
}

#[test]
fn where_xdp_is_refused_tc_classifies_and_says_why() {
    for is_jumbo in [true, false] {
        let rig = Rig::new();
        let _other = (!is_jumbo).then(|| pass_only_xdp(&rig.node).unwrap());
        if is_jumbo {
            rig.run("ip link set e0 mtu 9000");
            run_lines(rig.fabric.router(Side::Near), "ip link set port1 mtu 9000").unwrap();
        }
        let mut daemon = rig.start(BULK_RULE, &["--xdp", "native"]);
        assert!(
            nth(&mut daemon, 1, "xdp_refused")["message"]
                .as_str()
                .unwrap()
                .contains("the kernel refused")
        );
        let _flow = rig.node.connect(&rig.peer, 2049).unwrap();
        eventually("arrivals are classified", || {
            device(&daemon)["ingress"]["bulk"]["packets"] != 0
        });
    }
}

#[test]
fn a_device_is_shaped_when_it_is_added_flapped_renamed_or_made_again() {
    let rig = Rig::new();
    let before = rig.state();
    let mut daemon = rig.start("", &["--iface", "late*"]);
    nth(&mut daemon, 1, "no_device");
    let is_shaped =
        |name: &str| rig.run(&format!("tc qdisc show dev {name} root")).contains(" 7669: ");

    rig.run("ip link add late0 up type veth peer name other");
    assert!(nth(&mut daemon, 1, "device_added")["iface"] == "late0" && is_shaped("late0"));
    rig.run("ip link set late0 down\nip link set late0 name renamed mtu 9000 up");
    daemon
        .wait_for(|event| {
            event["type"] == "device_changed" && event["iface"] == "renamed" && event["mtu"] == 9000
        })
        .unwrap();
    assert!(is_shaped("renamed") && device(&daemon)["shaping"] == true);

    rig.run("ip link del renamed\nip link add new type veth peer name taken\nip link set new name late0 up");
    assert!(nth(&mut daemon, 2, "device_added")["iface"] == "late0" && is_shaped("late0"));
    rig.run("tc qdisc add dev taken root handle 1: tbf rate 1gbit burst 1m limit 1m\nip link set taken name late1");
    assert!(nth(&mut daemon, 1, "device_refused")["iface"] == "late1" && !is_shaped("late1"));

    rig.run("ip link del late0");
    nth(&mut daemon, 2, "device_removed");
    assert_eq!(rig.state(), before);
}
