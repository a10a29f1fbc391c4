//! Hints and policies, with the real command, real users and real flows.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};
use viplane::lab::{Daemon, Transfer};

use crate::rig::{BULK_RULE, Rig, VIPLANE, assert_flows, assert_verdict, eventually, flows};

fn transfer_of(rig: &Rig, uid: u32, port: u16) -> Transfer {
    Transfer::over(vec![rig.node.connect_as(uid, &rig.peer, port).unwrap()]).unwrap()
}

/// Returns the exit code of `viplane hint`.
fn hint_as(rig: &Rig, daemon: &Daemon, uid: u32, arguments: &str) -> i32 {
    let folder = daemon.folder().unwrap();
    if !folder.join("viplane").exists() {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(VIPLANE, folder.join("viplane")).unwrap();
    }
    let user = format!("setpriv --reuid {uid} --regid {uid} --clear-groups");
    rig.program(folder, &format!("{user} ./viplane hint {arguments} --run-dir .")).code
}

fn jobs(daemon: &Daemon) -> Vec<String> {
    let told =
        |job: &Value| format!("{} {} {} {}", job["name"], job["uid"], job["weight"], job["phase"]);
    daemon.status().unwrap()["jobs"].as_array().unwrap().iter().map(told).collect()
}

#[test]
fn a_users_phase_moves_their_flows_and_no_others_until_it_expires() {
    let rig = Rig::new();
    let config = "[[rule]]\nlane = 'bulk'\n[[policy]]\nname = 'loader'\nphase = 'loading'\nlane = 'standard'";
    let mut daemon = rig.start(config, &[]);
    let transfers = [transfer_of(&rig, 1001, 2001), transfer_of(&rig, 1002, 2002)];
    assert_eq!(hint_as(&rig, &daemon, 1001, "phase loading --job mine"), 0);
    assert_eq!(assert_verdict(&daemon, 2001, "standard", "policy")["job"], "mine");
    assert_eq!(assert_verdict(&daemon, 2002, "bulk", "rule")["job"], Value::Null);
    let decision = daemon.wait_for(|event| event["moved"]["bulk"] == "standard").unwrap();
    assert_eq!(
        decision["contexts"],
        json!([{ "source": "policy", "policy": "loader", "job": "mine", "phase": "loading", "tier": null }])
    );

    for (line, code) in [
        ("phase compute --job mine", 77),
        ("end --job mine", 77),
        ("start --user 1001", 77),
        ("congestion --tier 0 --ecn 1", 77),
        ("phase sleeping", 2),
        ("burst --bytes 0 --due-in 1s", 2),
        ("checkpoint --bytes 1GB --deadline 1s", 1),
    ] {
        assert_eq!(hint_as(&rig, &daemon, 1002, line), code, "{line}");
    }
    assert_eq!(jobs(&daemon), [r#""mine" 1001 1 "loading""#]);

    assert_eq!(hint_as(&rig, &daemon, 1001, "phase loading --lifetime 300ms"), 0);
    assert_verdict(&daemon, 2001, "bulk", "rule");
    transfers.iter().for_each(assert_flows);
}

#[test]
fn the_socket_for_hints_takes_nothing_else_and_can_be_kept_to_a_group() {
    let rig = Rig::new();
    let daemon = rig.start("[access]\nhint = 1001", &[]);
    let folder = daemon.folder().unwrap();
    assert_eq!([1001, 1002, 0].map(|uid| hint_as(&rig, &daemon, uid, "start")), [0, 77, 0]);
    assert_eq!(
        fs::metadata(folder.join("control.sock")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let phase = json!({ "kind": "phase", "phase": "loading" });
    for (request, said) in [
        (json!({ "request": "stop" }), "only hints"),
        (json!({ "request": "hint", "hint": phase, "at": 1e9 }), "has expired"),
        (json!({ "request": "hint", "hint": phase, "at": 1e11 }), "not a past time"),
        (json!({ "request": "hint", "hint": phase, "at": -1 }), "not a past time"),
        (json!({ "request": "hint", "hint": { "kind": "end", "now": true } }), "unknown field"),
    ] {
        let (mut socket, mut answer) =
            (UnixStream::connect(folder.join("hints.sock")).unwrap(), String::new());
        writeln!(socket, "{request}").unwrap();
        BufReader::new(socket).read_line(&mut answer).unwrap();
        assert!(answer.contains(said) && answer.contains("\"code\":2"), "{request}: {answer}");
    }
    assert_eq!(jobs(&daemon), [r#""user-0" null 1 null"#, r#""user-1001" 1001 1 null"#]);
}

#[test]
fn a_checkpoint_is_counted_to_its_end_and_a_job_outlasts_a_crash() {
    let rig = Rig::new();
    let before = rig.state();
    let mut daemon = rig.start(BULK_RULE, &[]);
    for line in ["start --user 1001 --weight 3", "checkpoint --bytes 3MB --deadline 80s"] {
        assert_eq!(rig.command(&daemon, &format!("hint {line} --job 42")).code, 0);
    }
    let _other = transfer_of(&rig, 1002, 2049);
    let checkpoint = transfer_of(&rig, 1001, 2049);
    let floor = daemon.wait_for(|event| event["contexts"][1]["source"] == "deadline").unwrap();
    assert!(floor["job"] == "42" && floor["floor_bps"].is_u64() && floor["weight"] == 3, "{floor}");
    daemon.wait_for(|event| event["state"] == "finished").unwrap();
    assert!(checkpoint.received_bytes() > 2_000_000);

    let refused = rig.command(&daemon, "hint checkpoint --bytes 50MB --deadline 2s --job 42");
    assert!(
        refused.code == 1 && refused.stderr.contains("at which it takes 10.5 s"),
        "{}",
        refused.stderr
    );
    daemon.wait_for(|event| event["state"] == "infeasible").unwrap();

    daemon.stop(SIGKILL).unwrap();
    assert_flows(&checkpoint);
    let mut next = rig.start_after(&daemon, &[]);
    assert_eq!(jobs(&daemon), [r#""42" 1001 3 null"#]);
    eventually("the job has its flow", || {
        flows(&daemon).iter().filter(|flow| flow["job"] == "42").count() == 1
    });
    next.stop(SIGTERM).unwrap();
    assert_eq!(rig.state(), before);

    fs::write(daemon.folder().unwrap().join("jobs.json"), r#"{"version":2}"#).unwrap();
    let warning = rig
        .start_after(&daemon, &[])
        .wait_for(|event| event["code"] == "jobs_not_restored")
        .unwrap();
    assert!(warning["message"].as_str().unwrap().contains("it has version 2"), "{warning}");
}
