//! Rates and delays through fq and HTB. These run only under `scripts/guest --icount`, where the
//! clock counts instructions and so no load on the machine can change them.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use viplane::lab::{Collective, Daemon, Host, Link, Requests, Scenario, Spread, Step, Transfer};
use viplane::policy::Rate;

const LINK: Link =
    Link { rate: Rate::mbit(200), buffer_bytes: 1_500_000, congestion: Some("cubic") };
const STEP: Step = Step { compute: Duration::from_millis(80), jitter: 0.05, bytes: 1_250_000 };
const SECOND: Duration = Duration::from_secs(1);

fn start(host: &Host, shaper: &str, config: &str) -> Daemon {
    let program = Path::new(env!("CARGO_BIN_EXE_viplane"));
    Daemon::configured(program, host, Some(LINK.rate), config, &["--shaper", shaper]).unwrap()
}

#[test]
fn a_ceiling_holds_and_small_requests_pass_its_queue() {
    for shaper in ["edt", "htb"] {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let config = "[lanes.bulk]\nceiling = '25%'\n[[rule]]\nlane = 'bulk'\nport = 2049";
        let _daemon = start(&stage.client, shaper, config);
        let _checkpoint = Transfer::start(&stage.client, &stage.storage, 2049, 8).unwrap();
        sleep(SECOND / 2);

        let mut meter = stage.meter().unwrap();
        let requests = Requests::start(&stage.client, &stage.storage).unwrap();
        sleep(SECOND);
        let share = meter.link_use().unwrap() / 0.25;
        let request = Spread::of(requests.finish().unwrap()).unwrap();
        assert!((0.98..1.02).contains(&share), "{shaper}: {share} of the ceiling");
        assert!(request.p95_ms < 1.0, "{shaper}: {request:?}");
    }
}

#[test]
fn a_light_connection_to_storage_does_not_wait_behind_a_checkpoint() {
    for shaper in ["edt", "htb"] {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let config = "[tuning]\nsteer_windows = false\n[lanes.bulk]\nceiling = '25%'\n[[rule]]\nlane = 'bulk'";
        let daemon = start(&stage.client, shaper, config);
        let _checkpoint = Transfer::start(&stage.client, &stage.storage, 2049, 8).unwrap();
        sleep(SECOND / 2);
        let requests = Requests::start(&stage.client, &stage.storage).unwrap();
        sleep(SECOND);
        let request = Spread::of(requests.finish().unwrap()).unwrap();
        let queue = daemon.status().unwrap()["devices"][0]["egress"]["bulk"]["delay_ms"].as_f64();
        assert!(
            request.p95_ms < 1.0 && queue > Some(5.0),
            "{shaper}: {request:?} beside {queue:?}"
        );
    }
}

#[test]
fn stamps_protect_a_collective_in_every_scenario() {
    for scenario in Scenario::ALL {
        let stage = scenario.stage(LINK, 2).unwrap();
        let mut job = Collective::connect([&stage.ranks[0], &stage.ranks[1]], STEP, 1).unwrap();
        let mut median = |time| Spread::of(job.run(time, || false).unwrap()).unwrap().median_ms;
        let idle = median(SECOND);

        let _daemon = start(&stage.client, "edt", "");
        let [from, to] = stage.bulk_ends();
        let _bulk = Transfer::start(from, to, 0, 8).unwrap();
        median(SECOND);
        let mut meter = stage.meter().unwrap();
        let (times_idle, link_use) = (median(SECOND) / idle, meter.link_use().unwrap());
        // The benchmark has the targets. With no control the job takes several times as long, and
        // alone it uses about half of the link at most.
        let (slowest, least) = if scenario == Scenario::Egress { (1.1, 0.9) } else { (1.2, 0.75) };
        assert!(
            times_idle < slowest && link_use > least,
            "{scenario:?}: {times_idle} at {link_use}"
        );
    }
}
