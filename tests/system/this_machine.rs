//! Too heavy for an emulator, so the guests skip this file.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use viplane::lab::Step;

use crate::rig::{Rig, VIPLANE, device};
use crate::workloads::{GlooJob, Iperf};

#[test]
fn pytorch_is_vip_and_iperf_is_bulk_whichever_starts_first() {
    for daemon_is_first in [true, false] {
        let rig = Rig::new();
        let early = daemon_is_first.then(|| rig.start("", &[]));
        let step = Step { compute: Duration::from_millis(100), jitter: 0.0, bytes: 200_000 };
        let mut job = GlooJob::start(&[&rig.node, &rig.peer], step).unwrap();
        job.step().unwrap();
        let _bulk = Iperf::start(&rig.node, &rig.peer, &["--parallel=2"]).unwrap();
        let mut daemon = early.unwrap_or_else(|| rig.start("", &[]));

        daemon.wait_for(|event| event["reason"] == "gloo" && event["lane"] == "vip").unwrap();
        let heavy = daemon.wait_for(|event| event["reason"] == "heavy").unwrap();
        assert_eq!(heavy["remote_port"], 5201);
        let whole = |event: &Value| event["bytes"].as_u64().is_some_and(|bytes| bytes >= 200_000);
        daemon.wait_for(|event| event["type"] == "burst" && whole(event)).unwrap();
        let vip = &device(&daemon)["egress"]["vip"];
        assert!(vip["dropped"] == 0 && vip["windows_lowered"] == 0, "{vip}");
    }
}

#[test]
fn the_demo_compares_three_runs_and_writes_its_page() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = Command::new(VIPLANE);
    demo.args(["demo", "--json", "--report", "r.html"]).env("TMPDIR", folder.path());
    let output = demo.current_dir(folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let comparison: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [_, unprotected, protected] =
        [0, 1, 2].map(|run| comparison["runs"][run]["times_idle"].as_f64().unwrap());
    assert!(protected < unprotected && comparison["ingress_hook"] == "xdp_generic", "{comparison}");
    assert!(std::fs::read_to_string(folder.path().join("r.html")).unwrap().contains("<svg"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_interrupted_demo_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = Command::new(VIPLANE);
    let mut demo =
        demo.arg("demo").env("TMPDIR", folder.path()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(demo.stderr.take().unwrap()).lines().map(Result::unwrap);
    said.find(|line| line.contains("with viplane")).unwrap();
    assert!(folder.path().read_dir().unwrap().count() > 0);

    kill(Pid::from_raw(demo.id() as i32), Signal::SIGINT).unwrap();
    assert!(said.any(|line| line.contains("interrupted")));
    assert_eq!(demo.wait().unwrap().code(), Some(1));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
