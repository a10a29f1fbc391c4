//! What a topology, a policy and a hint do to real rates, under both shapers.

use std::os::unix::fs::fchown;
use std::thread::sleep;

use serde_json::{Value, json};
use viplane::lab::{Collective, Daemon, Scenario, Side, Spread, Stage, Step, Transfer};
use viplane::policy::Rate;

use crate::{BULK_RULE, LINK, SECOND, STEP, start};

const SHAPERS: [&str; 2] = ["edt", "htb"];
/// This link is so slow that the usual target leaves each flow little more than its least window.
const ROOMY: &str = "[tuning]\nqueue_target = '2ms'\n";
const EVALUATION: &str = "[[policy]]\nphase = 'evaluation'\nceiling = '20%'";

fn hint(daemon: &Daemon, job: &str, hint: Value) {
    daemon.ask(json!({ "request": "hint", "job": job, "hint": hint })).unwrap();
}

fn checkpoint_of(stage: &Stage, uid: u32, streams: usize) -> Transfer {
    let connect = |_| stage.client.connect(&stage.storage, 2049).unwrap();
    let connections: Vec<_> = (0..streams).map(connect).collect();
    connections.iter().for_each(|ends| fchown(&ends[0], Some(uid), None).unwrap());
    Transfer::over(connections).unwrap()
}

/// Of the link, on the wire, for as long as `work` takes.
fn shares<const N: usize>(transfers: [&Transfer; N], work: impl FnOnce()) -> [f64; N] {
    let (before, started) = (transfers.map(Transfer::received_bytes), std::time::Instant::now());
    work();
    let rate = |index: usize| {
        Rate::of(transfers[index].received_bytes() - before[index], started.elapsed())
    };
    std::array::from_fn(|index| rate(index).share_of(LINK.rate) * 1514.0 / 1448.0)
}

#[test]
fn a_collective_across_a_thin_uplink_leaves_the_rack_its_link() {
    for shaper in SHAPERS {
        let mut stage = Scenario::Egress.stage(LINK, 2).unwrap();
        stage.fabric.set_rate(LINK.rate.scaled(0.25)).unwrap();
        let near = stage.fabric.add_host(Side::Near).unwrap();
        let step = Step { bytes: STEP.bytes / 4, ..STEP };
        let mut job = Collective::connect([&stage.ranks[0], &stage.ranks[1]], step, 1).unwrap();
        let mut median = || Spread::of(job.run(SECOND, || false).unwrap()).unwrap().median_ms;
        let idle = median();

        let rack =
            format!("name = 'rack'\npeer = ['{}', '{}']", stage.client.address, near.address);
        let config = format!(
            "{BULK_RULE}[topology]\nuplinks = {{ 1 = '50mbit' }}\n[[topology.group]]\n{rack}"
        );
        let _daemon = start(&stage.client, shaper, &config);
        let transfers =
            [&near, &stage.storage].map(|to| Transfer::start(&stage.client, to, 2049, 4).unwrap());
        let mut beside = median();
        let [inside, across] = shares(transfers.each_ref(), || beside = median());
        assert!(
            beside / idle < 1.15 && inside > 0.9 * 0.75 && across > 0.06,
            "{shaper}: {beside} ms against {idle}, beside {inside} and {across}"
        );
    }
}

#[test]
fn jobs_share_by_weight_and_a_phase_brings_its_ceiling() {
    for shaper in SHAPERS {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let daemon = start(&stage.client, shaper, &format!("{BULK_RULE}{ROOMY}{EVALUATION}"));
        hint(&daemon, "a", json!({ "kind": "start", "user": 1, "weight": 2 }));
        hint(&daemon, "b", json!({ "kind": "start", "user": 2 }));
        let transfers = [checkpoint_of(&stage, 1, 1), checkpoint_of(&stage, 2, 2)];
        let settled = || {
            sleep(SECOND * 3 / 4);
            shares(transfers.each_ref(), || sleep(SECOND / 2))
        };
        let [a, b] = settled();
        assert!((0.6..0.73).contains(&a) && a + b > 0.95, "{shaper}: {a} and {b}");

        hint(&daemon, "a", json!({ "kind": "phase", "phase": "evaluation" }));
        let [a, b] = settled();
        assert!((0.19..0.21).contains(&a) && b > 0.75, "{shaper}: {a} and {b}");
    }
}

/// The gaps alone would give it about 0.6 of the link.
#[test]
fn a_deadline_is_met_no_sooner_than_it_must_be() {
    for shaper in SHAPERS {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let mut daemon = start(&stage.client, shaper, BULK_RULE);
        let mut job = Collective::connect([&stage.ranks[0], &stage.ranks[1]], STEP, 1).unwrap();
        job.run(SECOND / 2, || false).unwrap();
        hint(&daemon, "a", json!({ "kind": "checkpoint", "bytes": "38MB", "deadline": "2s" }));
        let _checkpoint = checkpoint_of(&stage, 0, 4);
        job.run(2 * SECOND, || false).unwrap();

        let end = daemon
            .wait_for(|event| event["type"] == "checkpoint" && event["state"] != "accepted")
            .unwrap();
        assert!(
            end["state"] == "finished" && end["elapsed_ms"].as_f64() > Some(1900.0),
            "{shaper}: {end}"
        );
    }
}
