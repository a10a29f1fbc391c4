//! Trials on a running node. They change only settings of the node's own network namespace.

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGTERM};
use nix::sys::wait::WaitPidFlag;
use serde_json::{Value, json};
use viplane::lab::Transfer;

use crate::rig::{BULK_RULE, Rig, VIPLANE, eventually};
use crate::tune_rig::{DROP_IN, Tuned, await_state, signal};

const RESTART: &str = "net.ipv4.tcp_slow_start_after_idle";
const TRY_RESTART: &str = "--slot 2s --setting net.ipv4.tcp_slow_start_after_idle";

#[test]
fn a_poor_setting_is_found_beside_a_real_job_then_applied_and_reverted() {
    let node = Tuned::new(Rig::new(), &format!("{BULK_RULE}[tuning]\nsteer_windows = false\n"));
    // The link's buffer is larger, so no loss makes the steps uneven.
    node.rig.node.netns.set_sysctl("ipv4/tcp_rmem", "4096 131072 200000").unwrap();
    let printed = node.beside_a_job(|| {
        // Only windows can keep a dataset from queueing in front of the job.
        let _dataset = Transfer::start(&node.rig.peer, &node.rig.node, 2049, 1).unwrap();
        let flags =
            "--setting steer_windows --slot 2s --trials 9 --max-bulk-loss 100% --max-harm 100%";
        node.expect(&format!("--live -o out --json --apply {flags}"), 0, "values to try: 1")
    });
    let review: Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    assert!(
        review["findings"][0]["new"] == "true" && review["gain"]["low"].as_f64() > Some(0.0),
        "{review}"
    );
    assert_eq!(node.read(DROP_IN), node.read("out/90-tuned.toml"));
    let status = node.daemon.status().unwrap();
    assert!(status["tuning"]["steer_windows"] == true && status["tuning_on_trial"] == false);

    node.expect("--revert", 0, "removed");
    assert_eq!(node.tuning()["steer_windows"], false);
}

#[test]
fn a_trial_that_hurts_a_real_job_is_left_and_nothing_is_applied() {
    let node = Tuned::new(Rig::new(), &format!("{BULK_RULE}[tuning]\nsteer_windows = true\n"));
    let printed = node.beside_a_job(|| {
        let _dataset = Transfer::start(&node.rig.peer, &node.rig.node, 2049, 4).unwrap();
        let flags = "--setting steer_windows --slot 3s --trials 7";
        node.expect(&format!("--live -o out --apply {flags}"), 0, "nothing to apply")
    });
    assert!(printed.contains("steer_windows = false: The job fell behind"), "{printed}");
    assert!(printed.contains("Gain: none") && node.tuning()["steer_windows"] == true);
    assert_eq!(node.read(DROP_IN), None);
}

#[test]
fn a_lease_is_checked_and_ends_by_itself_on_request_or_with_a_reload() {
    let node = Tuned::new(Rig::new(), "[tuning]\nheadroom = 0.05\nidle_cost = 1");
    let configured = node.tuning();
    let lease = |tuning: Value, lifetime: Value| {
        node.daemon.ask(json!({ "request": "tune", "tuning": tuning, "lifetime": lifetime }))
    };
    for (tuning, lifetime, expected) in [
        (json!({ "tick": "1h" }), json!("1h"), "must be from"),
        (json!({ "tock": "1ms" }), json!("1h"), "unknown field"),
        (json!({ "tick": "1ms" }), Value::Null, "need a lifetime"),
    ] {
        assert!(lease(tuning, lifetime).unwrap_err().to_string().contains(expected));
        assert_eq!(node.tuning(), configured);
    }

    let endings: [&dyn Fn(); 3] = [
        &|| drop(lease(json!({}), Value::Null).unwrap()),
        &|| assert_eq!(node.rig.command(&node.daemon, "reload").code, 0),
        &|| {
            lease(json!({ "ecn": false }), json!("100ms")).unwrap();
            eventually("it ends", || node.daemon.status().unwrap()["tuning_on_trial"] == false);
        },
    ];
    for end in endings {
        lease(json!({ "headroom": 0.3 }), json!("1h")).unwrap();
        lease(json!({ "idle_cost": 2 }), json!("1h")).unwrap();
        assert!(node.tuning()["idle_cost"] == 2.0 && node.tuning()["headroom"] == 0.05);
        assert!(node.rig.command(&node.daemon, "status").stdout.contains("on trial"));
        end();
        assert_eq!(node.tuning(), configured);
    }
}

#[test]
fn the_daemon_goes_back_by_itself_when_the_tuner_is_killed() {
    let mut node = Tuned::new(Rig::new(), "");
    let configured = node.tuning();
    let flags = "--slot 2s --setting idle_cost=7";
    node.beside_a_job(|| drop(node.caught_in_trial(flags, || node.tuning()["idle_cost"] == 7.0)));
    let mut change = |on_trial: bool| {
        let is_it =
            |event: &Value| event["type"] == "tuning_changed" && event["on_trial"] == on_trial;
        node.daemon.wait_for(is_it).unwrap()["tuning"].clone()
    };
    assert!(change(true)["idle_cost"] == 7.0 && change(false) == configured);
    eventually("the lease ends", || node.tuning() == configured);
}

#[test]
fn a_living_tuners_trial_is_left_alone_and_ctrl_c_puts_it_back() {
    let node = Tuned::new(Rig::new(), "");
    node.beside_a_job(|| {
        let flags = format!("{TRY_RESTART} --apply");
        let tuner = node.caught_in_trial(&flags, || node.sysctl(RESTART) == "0");
        node.expect("--live -o other", 1, "another `viplane tune` is at work");
        node.expect("--revert", 1, "another `viplane tune` is at work");
        node.expect("--recover", 0, "");
        node.rig.command(&node.daemon, "detach");
        node.propose("", &format!("{RESTART} = 1"));
        let apart = "--run-dir apart --state-dir apart --sysctl-dir apart --config viplane.toml";
        let rival = node.rig.viplane(&node.path(""), &format!("tune --apply -o out {apart}"));
        assert!(rival.stderr.contains("another `viplane tune` is changing it"), "{}", rival.stderr);
        assert_eq!(node.sysctl(RESTART), "0");

        [SIGINT, SIGCONT].into_iter().for_each(|one| signal(&tuner, one));
        tuner.wait_for("The trials were interrupted").unwrap();
        await_state(&tuner, WaitPidFlag::WEXITED);
    });
    assert!(node.sysctl(RESTART) == "1" && node.read("tune.json").is_none());
    assert!(node.read("out/report.html").is_some() && !node.path("state").exists());
}

#[test]
fn what_a_killed_tuner_left_is_put_back_by_the_next_tune_run_or_detach() {
    for next in ["tune", "run", "detach"] {
        let mut node = Tuned::new(Rig::new(), "");
        node.beside_a_job(|| {
            drop(node.caught_in_trial(TRY_RESTART, || node.sysctl(RESTART) == "0"))
        });
        assert_eq!(node.sysctl(RESTART), "0");
        match next {
            "tune" => {
                // From another namespace, it would put the wrong one's setting back.
                let mut stranger = node.rig.peer.netns.command(VIPLANE);
                stranger.args(["tune", "--recover", "--run-dir", ".", "--state-dir", "state"]);
                let said = stranger.current_dir(node.path("")).output().unwrap().stderr;
                assert!(String::from_utf8_lossy(&said).contains("nsenter --net="));
                node.expect("--live -o out --slot 1s", 1, "tcp_slow_start_after_idle is 1 again");
            }
            "run" => {
                node.daemon.stop(SIGKILL).unwrap();
                drop(node.rig.start_after(&node.daemon, &["--iface", viplane::lab::IFACE]));
            }
            _ => {
                node.daemon.stop(SIGTERM).unwrap();
                let ran = node.rig.command(&node.daemon, "detach");
                assert!(ran.code == 0 && ran.stderr.contains("is 1 again"), "{}", ran.stderr);
            }
        }
        assert!(node.sysctl(RESTART) == "1" && node.read("tune.json").is_none(), "{next}");
    }
}

#[test]
fn a_tuner_whose_daemon_stops_puts_the_kernel_back_and_says_why() {
    let node = Tuned::new(Rig::new(), "");
    node.beside_a_job(|| {
        let tuner = node.caught_in_trial(TRY_RESTART, || node.sysctl(RESTART) == "0");
        assert_eq!(node.rig.command(&node.daemon, "stop").code, 0);
        signal(&tuner, SIGCONT);
        tuner.wait_for("The trials ended early: no viplane is running").unwrap();
    });
    assert_eq!(node.sysctl(RESTART), "1");
}

#[test]
fn what_cannot_be_tried_is_refused_before_anything_changes() {
    let mut node = Tuned::new(Rig::new(), "[tuning]\necn = true");
    assert!(node.expect("--list", 0, "").contains("read_ahead_kb:PATH"));
    for (arguments, code, message) in [
        ("--live", 2, "--output"),
        ("-o out", 2, "give recordings or --live"),
        ("--revert --apply -o out", 2, "cannot be used with"),
        ("--live -o out --setting net.ipv4.ip_forward=1", 2, "not a setting that may be tried"),
        ("--live -o out --setting net.ipv4.tcp_wmem=1", 2, "from 1048576 to 268435456"),
        ("--live -o out --setting read_ahead_kb", 2, "needs a whole path"),
        ("--live -o out --setting read_ahead_kb:/proc", 69, "neither a block device nor NFS"),
        ("--live -o out --setting ecn=true", 2, "nothing to try"),
        ("--live -o out --slot 10ms", 2, "from 1s to 1h"),
        ("--live -o out --duration 1m", 2, "15 slots"),
        ("--live -o out --trials 5", 2, "6 or more"),
        ("--live -o out --max-harm 0.2", 2, "from 0% to 100%"),
        ("--live -o viplane.toml", 1, "cannot write in the folder"),
        (&format!("--live -o out {TRY_RESTART}"), 1, "no job took a step in 2s"),
    ] {
        node.expect(arguments, code, message);
    }
    let mut stranger = node.rig.peer.netns.command(VIPLANE);
    stranger
        .args(format!("tune --live -o out --run-dir . --state-dir state {TRY_RESTART}").split(' '));
    let said = stranger.current_dir(node.path("")).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("viplane runs in another"));

    node.daemon.stop(SIGTERM).unwrap();
    node.expect("--live -o out", 69, "no viplane is running");
    assert!(node.sysctl(RESTART) == "1" && node.read("out/report.json").is_none());
}
