//! What a topology, a policy and a hint do to real rates, under both shapers.

use std::thread::sleep;

use serde_json::{Value, json};
use viplane::lab::{Collective, Daemon, Scenario, Side, Spread, Stage, Step, Transfer};
use viplane::policy::Rate;

use crate::{BULK_RULE, LINK, SECOND, STEP, start};

/// What full segments take on the wire, for each byte of payload.
const WIRE: f64 = 1514.0 / 1448.0;
const SHAPERS: [&str; 2] = ["edt", "htb"];
/// This link is so slow that the usual target leaves each flow little more than its least window.
const ROOMY: &str = "[tuning]\nqueue_target = '2ms'\n";

fn hint(daemon: &Daemon, job: &str, hint: Value) {
    daemon.ask(json!({ "request": "hint", "job": job, "hint": hint })).unwrap();
}

fn transfer_of(stage: &Stage, uid: u32, streams: usize) -> Transfer {
    let connect = |_| stage.client.connect_as(uid, &stage.storage, 2049).unwrap();
    let mut connections: Vec<_> = (0..streams).map(connect).collect();
    connections.iter_mut().filter(|_| stage.reads()).for_each(|ends| ends.reverse());
    Transfer::over(connections).unwrap()
}

/// Of the link, on the wire, for as long as `work` takes.
fn shares<const N: usize>(transfers: [&Transfer; N], work: impl FnOnce()) -> [f64; N] {
    let (before, started) = (transfers.map(Transfer::received_bytes), std::time::Instant::now());
    work();
    let rate = |index: usize| {
        Rate::of(transfers[index].received_bytes() - before[index], started.elapsed())
    };
    std::array::from_fn(|index| rate(index).share_of(LINK.rate) * WIRE)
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

        // Alone it is quicker, because the bottleneck then saves up a bucket in each gap.
        let wire_ms = 4.0 * LINK.rate.time_for(step.bytes as u64).as_secs_f64() * 1000.0 * WIRE;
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
            beside / wire_ms < 1.15 && inside > 0.9 * 0.75 && across > 0.06,
            "{shaper}: {beside} ms against {wire_ms}, beside {inside} and {across}"
        );
    }
}

#[test]
fn jobs_share_a_link_by_weight() {
    for shaper in SHAPERS {
        let stage = Scenario::Ingress.stage(LINK, 2).unwrap();
        let daemon = start(&stage.client, shaper, &format!("{BULK_RULE}{ROOMY}"));
        hint(&daemon, "a", json!({ "kind": "start", "user": 1, "weight": 2 }));
        hint(&daemon, "b", json!({ "kind": "start", "user": 2 }));
        let reads = [transfer_of(&stage, 1, 1), transfer_of(&stage, 2, 2)];
        // The shares swing around their mark before they settle.
        sleep(SECOND * 3 / 2);
        let [a, b] = shares(reads.each_ref(), || sleep(2 * SECOND));
        assert!((0.55..0.75).contains(&a) && a + b > 0.95, "{shaper}: {a} and {b}");
    }
}

#[test]
fn a_phase_brings_its_ceiling_for_its_job_alone() {
    for shaper in SHAPERS {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let config = format!("{BULK_RULE}[[policy]]\nphase = 'evaluation'\nceiling = '20%'");
        let daemon = start(&stage.client, shaper, &config);
        hint(&daemon, "a", json!({ "kind": "start", "user": 1 }));
        hint(&daemon, "a", json!({ "kind": "phase", "phase": "evaluation" }));
        let writes = [transfer_of(&stage, 1, 2), transfer_of(&stage, 2, 2)];
        sleep(SECOND / 2);
        let [a, b] = shares(writes.each_ref(), || sleep(SECOND));
        // Under htb it gets 0.14 to 0.16.
        let least = if shaper == "edt" { 0.18 } else { 0.12 };
        assert!((least..0.205).contains(&a) && b > 0.75, "{shaper}: {a} and {b}");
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
        let _checkpoint = transfer_of(&stage, 0, 4);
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
