use std::fs;

use crate::rig::{Rig, VIPLANE};

#[test]
fn each_mistake_gets_its_message_and_code_and_changes_nothing() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let config = |name, text| fs::write(folder.path().join(name), text).unwrap();
    config("empty", "");
    config("typo", "\n[lanes.bulk]\nceilng = '1gbit'");
    config("floors", "[lanes.bulk]\nfloor = '2gbit'");
    config("iface", "\n\niface = 'eth9'");
    config("cgroup", "negotiate_ecn = '/proc'");
    let before = rig.state();

    for (flags, code, text) in [
        ("--config empty --frobnicate", 2, "--frobnicate"),
        ("--config empty --shaper fifo", 2, "auto, edt, htb"),
        ("--config empty --link-rate 100", 2, "has no unit"),
        ("--config empty --link-rate 1Gbps", 2, "could be bits or bytes"),
        ("--config empty --link-rate -1gbit", 2, "-1gbit"),
        ("--config empty --link-rate 0gbit", 2, "0gbit"),
        ("--config empty --stats-interval 1ms", 2, "from 10ms to 1h"),
        ("--config empty --iface eth9", 2, "no device is named \"eth9\"; there are lo, e0"),
        ("--config missing", 78, "missing: cannot read it"),
        ("--config typo", 78, "typo:3: unknown key \"ceilng\""),
        ("--config floors --link-rate 1gbit", 78, "floors:1: the floors"),
        ("--config iface", 78, "iface:3: no device is named"),
        ("--config cgroup", 78, "cgroup:1: /proc is not a cgroup"),
    ] {
        let ran = rig.viplane(folder.path(), &format!("run --run-dir run {flags}"));
        assert!(
            ran.code == code && ran.stderr.contains(text),
            "{flags}: {}, {}",
            ran.code,
            ran.stderr
        );
        assert_eq!(ran.stdout, "");
    }
    assert_eq!(rig.state(), before);
    assert!(!folder.path().join("run").exists());
}

#[test]
fn a_missing_privilege_is_named() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    for command in ["run --config /dev/null --run-dir run", "detach --run-dir run", "demo"] {
        let powerless =
            format!("setpriv --bounding-set=-net_admin --inh-caps=-all {VIPLANE} {command}");
        let ran = rig.program(folder.path(), &powerless);
        assert!(ran.code == 77 && ran.stderr.contains("lacks CAP_NET_ADMIN"), "{}", ran.stderr);
    }
}

#[test]
fn status_without_a_daemon_says_so() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let ran = rig.viplane(folder.path(), "status --run-dir run");
    assert!(ran.code == 69 && ran.stderr.contains("no viplane is running"), "{}", ran.stderr);
}

#[test]
fn an_operators_qdisc_is_not_destroyed_unasked() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    rig.run("tc qdisc add dev e0 root handle 1: tbf rate 1gbit burst 1m limit 1m");
    let before = rig.state();
    let ran = rig.viplane(folder.path(), "run --config /dev/null --run-dir run");
    assert!(ran.code == 1 && ran.stderr.contains("--replace-qdisc"), "{}", ran.stderr);
    assert_eq!(rig.state(), before);

    let _daemon = rig.start("", &["--replace-qdisc"]);
    assert!(!rig.state().contains("tbf"));
}

#[test]
fn edt_is_used_only_where_fq_honours_it() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let has_fq = rig.program(folder.path(), "tc qdisc add dev lo root fq").code == 0;
    let before = rig.state();
    if !has_fq {
        let ran = rig.viplane(folder.path(), "run --config /dev/null --run-dir run --shaper edt");
        assert!(ran.code == 69 && ran.stderr.contains("needs the fq qdisc"), "{}", ran.stderr);
        assert_eq!(rig.state(), before);
    }

    let mut daemon = rig.start("", &[]);
    let chosen = daemon.events().unwrap()[0]["devices"][0]["shaper"].clone();
    assert_eq!(chosen, if has_fq { "edt" } else { "htb" });
    if !has_fq {
        daemon.wait_for(|event| event["code"] == "htb_fallback").unwrap();
    }
}
