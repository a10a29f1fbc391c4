//! `--apply` and `--revert`, with files in a folder of the test's and sysctls of its namespace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal::SIGTERM;
use nix::sys::stat::Mode;

use crate::rig::{Rig, eventually};
use crate::tune_rig::{DROP_IN, SYSCTL_FILE, Tuned};

const RESTART: &str = "net.ipv4.tcp_slow_start_after_idle";
const WMEM: &str = "net.ipv4.tcp_wmem";

/// All that `--apply` may change.
fn state(node: &Tuned) -> String {
    let files = [DROP_IN, SYSCTL_FILE, "state/tuned.json"].map(|name| node.read(name));
    let folders = ["viplane.toml.d", "sysctl.d"]
        .map(|name| fs::read_dir(node.path(name)).map(Iterator::count).ok());
    format!(
        "{files:?} {folders:?} {:?} {}",
        [RESTART, WMEM].map(|name| node.sysctl(name)),
        node.tuning()
    )
}

#[test]
fn each_revert_undoes_one_apply_and_brings_back_the_files_from_before() {
    let node = Tuned::new(Rig::new(), "");
    node.write(SYSCTL_FILE, "# The site's own.\nnet.ipv4.tcp_ecn = 2\n");
    fs::set_permissions(node.path(SYSCTL_FILE), Permissions::from_mode(0o640)).unwrap();
    node.write("sysctl.d/99-site.conf", "net/ipv4/tcp_slow_start_after_idle=1\n");
    let before = state(&node);

    node.propose("idle_cost = 7", &format!("\u{feff}; Reviewed.\r\n{RESTART}=0\r\n"));
    node.expect(
        "--apply -o out",
        0,
        "99-site.conf sets net.ipv4.tcp_slow_start_after_idle, and wins",
    );
    assert!(node.tuning()["idle_cost"] == 7.0 && node.sysctl(RESTART) == "0");
    let after_one = state(&node);
    node.expect("--apply -o out", 0, "nothing to apply");

    node.propose("tick = '7ms'", &format!("{WMEM} = 4096 16384 7777777"));
    node.expect(
        "--apply -o out",
        0,
        "16384 7777777\nviplane: tuning.tick was \"2ms\", and is \"7ms\"",
    );
    assert!(node.tuning()["idle_cost"] == 7.0 && node.tuning()["tick"] == "7ms");
    assert_eq!(
        node.read(SYSCTL_FILE).unwrap(),
        format!("net.ipv4.tcp_ecn = 2\n{RESTART}=0\n{WMEM} = 4096 16384 7777777\n")
    );

    node.expect("--revert", 0, "an earlier --apply is still in force");
    assert_eq!(state(&node), after_one);
    node.write(DROP_IN, "# Mine now.");
    node.expect("--revert", 1, "was edited after --apply");
    assert_eq!(node.sysctl(RESTART), "0");
    fs::remove_file(node.path(DROP_IN)).unwrap();
    node.expect("--revert", 0, "is 1 again");
    assert_eq!(state(&node), before);
    assert_eq!(fs::metadata(node.path(SYSCTL_FILE)).unwrap().permissions().mode() & 0o777, 0o640);
    node.expect("--revert", 0, "nothing to revert");
}

#[test]
fn an_apply_that_fails_at_any_step_leaves_nothing() {
    let node = Tuned::new(Rig::new(), "");
    let (before, good) = (state(&node), format!("{RESTART} = 0"));
    node.expect("--apply -o out", 2, "holds no result");
    for (tuning, sysctls, message) in [
        ("idle_cost = 11", &*good, "90-tuned.toml:2: idle_cost is 11"),
        ("[lanes.bulk]\nfloor = '1%'", &good, "only the [tuning] table"),
        ("", "\nnet.ipv4.ip_forward = 1", "tuned.conf:2: \"net.ipv4.ip_forward\" is not among"),
        ("", "net.ipv4.tcp_wmem = 1 2 3", "from 1048576"),
        ("", "net.ipv4.tcp_limit_output_bytes = 0262144", "plain decimal"),
        ("", RESTART, "not NAME = VALUE"),
    ] {
        node.propose(tuning, sysctls);
        node.expect("--apply -o out", 78, message);
        assert_eq!(state(&node), before);
    }

    node.propose("idle_cost = 7", &good);
    node.write("out/report.json", "{\"v\": 9}");
    node.expect("--apply -o out", 78, "it has version 9");
    fs::remove_file(node.path("out/report.json")).unwrap();

    node.write("other.toml", "");
    let places = "--run-dir . --state-dir state --sysctl-dir sysctl.d --config other.toml";
    let ran = node.rig.viplane(&node.path(""), &format!("tune --apply -o out {places}"));
    assert!(ran.stderr.contains("name its config file with --config"), "{}", ran.stderr);
    assert!(state(&node) == before && !node.path("other.toml.d").exists());

    node.write("viplane.toml.d/99-site.toml", "[tuning]\nidle_cost = 2");
    node.rig.command(&node.daemon, "reload");
    let before = state(&node);
    node.expect("--apply -o out", 78, "99-site.toml:2: this sets idle_cost, and would win");
    assert_eq!(state(&node), before);
}

#[test]
fn an_apply_that_is_killed_half_way_is_undone_and_a_whole_one_outlasts_detach() {
    let mut node = Tuned::new(Rig::new(), "");
    let pipe = node.path("viplane.toml.d/slow.toml");
    fs::create_dir(pipe.parent().unwrap()).unwrap();
    let before = state(&node);
    node.propose("idle_cost = 7", &format!("{RESTART} = 0"));

    // It reads the config before its changes and after them, and waits for the pipe each time.
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let tuner = node.spawn("--apply -o out");
    fs::write(&pipe, "").unwrap();
    eventually("the kernel is changed", || node.sysctl(RESTART) == "0");
    drop(tuner);
    fs::remove_file(pipe).unwrap();
    node.expect("--recover", 0, "left half done");
    assert_eq!(state(&node), before);

    node.daemon.stop(SIGTERM).unwrap();
    node.expect("--apply -o out", 0, "the next one reads the drop-in");
    assert_eq!(node.rig.command(&node.daemon, "detach").code, 0);
    let _next = node.rig.start_after(&node.daemon, &["--iface", viplane::lab::IFACE]);
    assert!(node.tuning()["idle_cost"] == 7.0 && node.sysctl(RESTART) == "0");
}
