//! Too heavy for an emulator, so the guests skip this file.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use viplane::lab::Step;

use crate::rig::{Rig, VIPLANE, assert_verdict, device, eventually, flows};
use crate::workloads::stacks::{Stack, nccl_job_with_stores};
use crate::workloads::{GlooJob, Iperf, egress_programs};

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

/// Every flow that carries much must be in the stack's lane, and must never have been in a third.
fn assert_recognised(name: &str) {
    let stack = Stack::named(name);
    for (daemon_is_first, reason) in [true, false].into_iter().zip(stack.reasons) {
        let rig = Rig::new();
        let early = daemon_is_first.then(|| rig.start("", &[]));
        let _running = stack.start(&rig.node, &rig.peer).unwrap();
        let mut daemon = early.unwrap_or_else(|| rig.start("", &[]));

        let bytes =
            |flow: &Value| ["egress", "ingress"].map(|way| flow["bytes"][way].as_u64().unwrap());
        let busy = || {
            flows(&daemon).into_iter().filter(|flow| bytes(flow).iter().sum::<u64>() > 1_000_000)
        };
        eventually("data has flowed", || {
            busy().any(|flow| bytes(&flow).iter().sum::<u64>() > 4_000_000)
        });
        for flow in busy() {
            assert!(flow["lane"] == stack.lane && flow["reason"] == reason, "{flow}");
            assert!(
                !daemon_is_first
                    || flow["recognised_at"].as_u64() <= Some(2)
                    || flow["evidence"] == "process",
                "{flow}"
            );
            assert!(flow["owner"]["pid"].is_number(), "{flow}");
        }
        for &kind in stack.collectives {
            daemon
                .wait_for(|event| event["type"] == "collective" && event["collective"] == kind)
                .unwrap();
        }
        if name == "current-torch" && daemon_is_first {
            assert_verdict(&daemon, 29_500, "vip", "tcpstore");
        }

        let opposite = if stack.lane == "vip" { "bulk" } else { "vip" };
        for event in daemon.events().unwrap() {
            assert!(event["type"] != "flow_classified" || event["lane"] != opposite, "{event}");
            assert!(event["type"] != "collective" || !stack.collectives.is_empty(), "{event}");
        }
    }
}

macro_rules! recognised {
    ($($test:ident: $name:literal,)*) => {
        $(#[test] fn $test() { assert_recognised($name) })*
    };
}

recognised! {
    debians_pytorch_is_vip: "debian-torch",
    a_current_pytorch_is_vip: "current-torch",
    open_mpi_is_vip: "open-mpi",
    ucx_is_vip: "ucx",
    nccls_handshake_is_vip: "nccl-peer",
    nccl_with_a_magic_of_its_own_is_vip: "nccl-peer-own-magic",
    rsync_is_bulk: "rsync",
    an_upload_by_http_is_bulk: "http",
    an_upload_by_tls_is_bulk: "tls",
}

#[test]
fn a_running_jobs_storage_connections_do_not_become_vip() {
    let rig = Rig::new();
    let (_job, [https, nfs, fixed, chosen]) =
        nccl_job_with_stores(&rig.node, &rig.peer, [443, 2049, 9000, 0]).unwrap();
    let mut daemon = rig.start("", &[]);
    daemon.wait_for(|event| event["reason"] == "job" && event["evidence"] == "process").unwrap();
    assert_verdict(&daemon, nfs, "bulk", "nfs");
    for ambiguous in [fixed, chosen] {
        eventually("it has been heavy", || {
            assert_verdict(&daemon, ambiguous, "standard", "default")["bytes"]["egress"].as_u64()
                > Some(700_000)
        });
        assert!(
            assert_verdict(&daemon, ambiguous, "standard", "default")["why"]
                .to_string()
                .contains("may be a job's")
        );
    }
    assert_verdict(&daemon, https, "bulk", "heavy");
    let is_storage = |event: &Value| {
        [https, nfs, fixed, chosen].iter().any(|&port| event["remote_port"] == port)
    };
    assert!(
        !daemon.events().unwrap().iter().any(|event| is_storage(event) && event["lane"] == "vip")
    );
}

#[test]
fn after_twenty_kills_exactly_one_copy_is_attached() {
    for flags in [&["--xdp", "generic"][..], &["--without", "tcx"]] {
        let rig = Rig::new();
        let mut first = rig.start("", flags);
        first.stop(Signal::SIGKILL).unwrap();
        let folder = first.folder().unwrap();
        for round in 0..20 {
            let journal: Value =
                serde_json::from_slice(&std::fs::read(folder.join("journal.json")).unwrap())
                    .unwrap();
            let pins = journal["changes"]
                .as_array()
                .unwrap()
                .iter()
                .find(|change| change["change"] == "pins");
            if round == 7 {
                std::fs::remove_dir_all(pins.unwrap()["path"].as_str().unwrap()).unwrap();
            }
            rig.start_after(&first, flags).stop(Signal::SIGKILL).unwrap();
        }
        // From another folder, which may have a bpffs of its own.
        let mut last = rig.start("", flags);
        assert_eq!(egress_programs(&rig.node).unwrap(), 1);
        assert!(last.events().unwrap().iter().all(|event| event["code"] != "xdp_refused"));
        drop(last);
        assert_eq!(
            (rig.command(&first, "detach").code, egress_programs(&rig.node).unwrap()),
            (0, 0)
        );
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
