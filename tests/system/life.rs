//! Starting, stopping, crashing and reloading.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use viplane::lab::Daemon;

use crate::rig::{BULK_RULE, Rig, VIPLANE, assert_flows, device, eventually};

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
fn losing_the_qdisc_is_reported() {
    let rig = Rig::new();
    let mut daemon = rig.start("", &[]);
    rig.run("tc qdisc del dev e0 root");
    daemon.wait_for(|event| event["code"] == "shaping_lost").unwrap();
    assert_eq!(device(&daemon)["shaping"], false);
    assert_flows(&rig.checkpoint());
    assert!(daemon.stop(SIGTERM).unwrap().success());
}
