//! Starting, stopping, crashing and reloading.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use viplane::lab::Daemon;

use crate::rig::{BULK_RULE, Rig, VIPLANE, assert_flows, assert_verdict, bind, device, eventually};
use crate::workloads::egress_programs;

fn has_mount_in(folder: &Path) -> bool {
    fs::read_to_string("/proc/mounts").unwrap().contains(folder.to_str().unwrap())
}

#[test]
fn a_stop_leaves_the_host_as_it_was() {
    for (queues, flags, hook, signal) in [
        (1, &[][..], "tc", SIGTERM),
        (4, &["--xdp", "native"], "xdp_native", SIGINT),
        (1, &["--xdp", "generic", "--shaper", "htb"], "xdp_generic", SIGTERM),
    ] {
        let rig = Rig::with_queues(queues);
        let before = rig.state();
        let mut daemon = rig.start(BULK_RULE, flags);
        let checkpoint = rig.checkpoint();
        assert_flows(&checkpoint);
        let running = device(&daemon);
        assert_eq!(running["ingress_hook"], hook);
        assert!(running["ingress"]["bulk"]["packets"].as_u64() > Some(0), "{running}");
        assert_ne!(rig.state(), before);

        assert!(daemon.stop(signal).unwrap().success());
        assert_eq!(daemon.wait_for(|event| event["type"] == "stopped").unwrap()["restored"], true);
        assert_eq!(rig.state(), before);
        assert_eq!(
            fs::read_dir(daemon.folder().unwrap()).unwrap().count(),
            1,
            "only the config stays"
        );
        assert_flows(&checkpoint);
    }
}

#[test]
fn every_event_has_the_contracts_fields_and_ready_comes_first() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let mut daemon =
        Daemon::start(Path::new(VIPLANE), &rig.node, &folder.path().join("new"), &[]).unwrap();
    daemon.wait_for(|event| event["type"] == "lane_stats").unwrap();

    let events = daemon.events().unwrap();
    let ready = &events[0]["devices"][0];
    assert!(ready["iface"] == "e0" && ready["link_rate_source"] == "estimate", "{ready}");
    for (seq, event) in events.iter().enumerate() {
        assert!(event["v"] == 1 && event["seq"] == seq && event["host"].is_string(), "{event}");
        humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap();
    }

    let status = rig.viplane(folder.path(), "status --run-dir new");
    assert!(status.code == 0 && status.stdout.contains("e0: shaping with"), "{}", status.stdout);
    let json = rig.viplane(folder.path(), "status --json --run-dir new").stdout;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["pid"], events[0]["pid"]);
}

#[test]
fn after_a_crash_traffic_flows_and_a_new_run_or_detach_takes_over() {
    let rig = Rig::new();
    let before = rig.state();
    let mut crashed = rig.start(BULK_RULE, &["--xdp", "generic"]);
    let checkpoint = rig.checkpoint();
    assert_flows(&checkpoint);
    crashed.stop(SIGKILL).unwrap();
    std::thread::sleep(viplane::datapath::LEASE);
    assert_flows(&checkpoint);

    let folder = crashed.folder().unwrap();
    let mut next =
        Daemon::start(Path::new(VIPLANE), &rig.node, folder, &["--xdp", "generic"]).unwrap();
    assert_flows(&checkpoint);
    next.stop(SIGKILL).unwrap();
    assert_ne!(rig.state(), before);

    for _ in 0..2 {
        assert_eq!(rig.viplane(folder, "detach --run-dir .").code, 0);
        assert_eq!(rig.state(), before);
    }
    assert!(!has_mount_in(folder));
    assert_flows(&checkpoint);
}

#[test]
fn a_running_daemon_is_neither_doubled_nor_detached() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let running = rig.state();
    for command in [
        "run --config /dev/null --run-dir other",
        "detach --run-dir .",
        "detach --iface e0 --run-dir other",
    ] {
        let ran = rig.viplane(daemon.folder().unwrap(), command);
        assert!(ran.code == 1 && ran.stderr.contains("viplane"), "{command}: {}", ran.stderr);
    }
    assert_eq!(rig.state(), running);
}

#[test]
fn a_reload_moves_live_flows_and_a_bad_one_changes_nothing() {
    let rig = Rig::new();
    let mut daemon = rig.start(BULK_RULE, &[]);
    let _checkpoint = rig.checkpoint();
    daemon.wait_for(|event| event["rule"] == "checkpoints" && event["lane"] == "bulk").unwrap();

    let config = daemon.folder().unwrap().join("viplane.toml");
    fs::write(&config, "[[rule]]\nlane = 'fast'").unwrap();
    daemon.signal(SIGHUP).unwrap();
    let warning = daemon.wait_for(|event| event["code"] == "reload_failed").unwrap();
    assert!(warning["message"].as_str().unwrap().contains("viplane.toml:2"));
    assert_eq!(daemon.status().unwrap()["rules"], 1);

    fs::write(
        &config,
        format!("[lanes.bulk]\nceiling = '50%'\n{}", BULK_RULE.replace("'bulk'", "'vip'")),
    )
    .unwrap();
    daemon.signal(SIGHUP).unwrap();
    daemon.wait_for(|event| event["rule"] == "checkpoints" && event["lane"] == "vip").unwrap();
    eventually("the ceiling is in force", || device(&daemon)["ceiling_bps"]["bulk"] == 20_000_000);
}

#[test]
fn observing_touches_no_qdisc_and_no_window() {
    let rig = Rig::new();
    let daemon = rig.start(BULK_RULE, &["--observe"]);
    assert_flows(&rig.checkpoint());
    let seen = device(&daemon);
    assert!(seen["shaping"] == false && seen["egress"]["bulk"]["windows_lowered"] == 0, "{seen}");
    assert!(seen["egress"]["bulk"]["bytes"].as_u64() > Some(1_000_000));
    assert!(rig.run("tc qdisc show dev e0 root").contains("noqueue"));
}

#[test]
fn a_stop_for_an_upgrade_keeps_lanes_and_live_rules_and_loses_no_packet() {
    let rig = Rig::new();
    let before = rig.state();
    let mut old = rig.start("", &[]);
    let [mut job, _far] = rig.node.connect(&rig.peer, 1001).unwrap();
    job.write_all(&crate::wire::nccl()).unwrap();
    assert_eq!(rig.command(&old, "rule add --lane bulk --port 1002 --lifetime 1h").code, 0);
    let (from, to) = (bind(&rig.node, 0), bind(&rig.peer, 1002));
    to.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let (running, stop) = crossbeam_channel::bounded::<()>(0);
    let pings = std::thread::spawn(move || {
        while stop.recv_timeout(Duration::from_millis(1)).is_err_and(|error| error.is_timeout()) {
            from.send_to(b"ping", to.local_addr().unwrap())
                .and_then(|_| to.recv(&mut [0; 4]))
                .unwrap();
        }
    });

    assert_eq!([(); 2].map(|()| rig.command(&old, "stop --for-upgrade").code), [0; 2]);
    assert_eq!(old.wait_for(|event| event["type"] == "stopped").unwrap()["restored"], false);
    assert_ne!(rig.state(), before);
    let _new = rig.start_after(&old, &[]);
    assert_verdict(&old, 1001, "vip", "nccl");
    assert_verdict(&old, 1002, "bulk", "rule");
    drop(running);
    pings.join().expect("a packet was lost");

    assert_eq!(rig.command(&old, "stop").code, 0);
    assert_eq!(rig.state(), before);
    assert_eq!(fs::read_dir(old.folder().unwrap()).unwrap().count(), 1, "only the config stays");
}

#[test]
fn a_pause_needs_no_daemon_touches_no_qdisc_and_may_outlast_a_reboot() {
    let rig = Rig::new();
    let mut daemon =
        rig.start(&format!("[lanes.bulk]\nceiling = '100kbit'\ndscp = 8\n{BULK_RULE}"), &[]);
    let observer = Daemon::configured(
        Path::new(VIPLANE),
        &rig.peer,
        None,
        "[[rule]]\nlane = 'vip'\ndscp = 8",
        &["--observe"],
    )
    .unwrap();
    let before = rig.state();
    daemon.signal(SIGSTOP).unwrap();
    assert_eq!([(); 2].map(|()| rig.command(&daemon, "pause --state-dir .").code), [0; 2]);
    assert_flows(&rig.checkpoint());
    assert!(device(&observer)["ingress"]["vip"]["packets"] == 0 && rig.state() == before);

    daemon.signal(SIGCONT).unwrap();
    daemon.wait_for(|event| event["type"] == "paused").unwrap();
    eventually("what passed is counted", || {
        device(&daemon)["egress"]["bulk"]["bytes"].as_u64() > Some(1_000_000)
    });
    let seen = device(&daemon);
    assert!(seen["shaping"] == false && seen["egress"]["bulk"]["windows_lowered"] == 0, "{seen}");
    assert_eq!(rig.command(&daemon, "resume --state-dir .").code, 0);
    daemon.wait_for(|event| event["type"] == "resumed").unwrap();
    let _marked = rig.node.connect(&rig.peer, 2049).unwrap();
    eventually("it is marked again", || device(&observer)["ingress"]["vip"]["packets"] != 0);

    daemon.stop(SIGTERM).unwrap();
    let lasting = rig.viplane(
        daemon.folder().unwrap(),
        "pause --persist --state-dir . --run-dir lost-in-a-reboot",
    );
    assert_eq!(lasting.code, 0);
    assert_eq!(rig.start_after(&daemon, &[]).events().unwrap()[0]["paused"], true);
}

#[test]
fn what_an_older_kernel_lacks_is_done_without() {
    let rig = Rig::new();
    let before = rig.state();
    let mut daemon =
        rig.start(BULK_RULE, &["--without", "tcx,stamp-type,xdp-load", "--xdp", "native"]);
    assert_flows(&rig.checkpoint());
    let seen = device(&daemon);
    assert!(
        seen["tc_hook"] == "cls_bpf"
            && seen["ingress_hook"] == "tc"
            && seen["ingress"]["bulk"]["packets"] != 0,
        "{seen}"
    );
    daemon.stop(SIGKILL).unwrap();
    let mut next = rig.start_after(&daemon, &[]);
    assert_eq!(egress_programs(&rig.node).unwrap(), 1);
    next.stop(SIGTERM).unwrap();
    assert_eq!(rig.state(), before);
}
