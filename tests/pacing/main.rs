//! Rates and delays through fq and HTB. These run only under `scripts/guest --icount`, where the
//! clock counts instructions and so no load on the machine can change them.

mod context;

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use viplane::lab::{
    Collective, Daemon, Host, Link, Requests, Scenario, Side, Spread, Step, Transfer,
};
use viplane::policy::Rate;

const LINK: Link =
    Link { rate: Rate::mbit(200), buffer_bytes: 1_500_000, congestion: Some("cubic") };
const STEP: Step = Step { compute: Duration::from_millis(80), jitter: 0.05, bytes: 1_250_000 };
const BULK_RULE: &str = "[[rule]]\nlane = 'bulk'\nport = 2049\n";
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
fn requests_stay_quick_beside_128_flows_under_a_ceiling() {
    for (shaper, ecn) in [("edt", "0"), ("edt", "1"), ("htb", "0")] {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        stage.client.netns.set_sysctl("ipv4/tcp_ecn", ecn).unwrap();
        let _daemon = start(
            &stage.client,
            shaper,
            &format!("[lanes.bulk]\nceiling = '100mbit'\n{BULK_RULE}"),
        );
        let checkpoint = Transfer::start(&stage.client, &stage.storage, 2049, 128).unwrap();
        let requests = Requests::start(&stage.client, &stage.storage).unwrap();
        sleep(SECOND * 3 / 2);
        let mut times = requests.finish().unwrap();
        times.sort();
        let p99 = times[times.len() * 99 / 100];
        assert!(
            p99 < SECOND / 50 && checkpoint.received_bytes() > 12_000_000,
            "{shaper}, ECN {ecn}: {p99:?}"
        );
    }
}

#[test]
fn a_ceiling_holds_straight_after_idle_with_any_offloads_and_mtu() {
    for shaper in ["edt", "htb"] {
        let stage = Scenario::Egress.stage(LINK, 2).unwrap();
        let daemon =
            start(&stage.client, shaper, &format!("[lanes.bulk]\nceiling = '40mbit'\n{BULK_RULE}"));
        let [near, far] = [Side::Near, Side::Far].map(|side| stage.fabric.router(side));
        let path = [
            (&stage.client.netns, "e0"),
            (near, "port1"),
            (near, "uplink"),
            (far, "uplink"),
            (far, "port3"),
            (&stage.storage.netns, "e0"),
        ];
        for (mtu, offloads) in [("1500", "on"), ("1500", "off"), ("9000", "off"), ("9000", "on")] {
            for (netns, device) in path {
                assert!(
                    netns
                        .command("ip")
                        .args(["link", "set", device, "mtu", mtu])
                        .status()
                        .unwrap()
                        .success()
                );
            }
            let mut ethtool = stage.client.netns.command("ethtool");
            assert!(
                ethtool
                    .args(["-K", "e0", "tso", offloads, "gso", offloads])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            sleep(SECOND / 2);
            assert_eq!(daemon.status().unwrap()["devices"][0]["mtu"].to_string(), mtu);

            let connections =
                (0..4).map(|_| stage.client.connect(&stage.storage, 2049).unwrap()).collect();
            let (mut meter, _checkpoint) =
                (stage.meter().unwrap(), Transfer::over(connections).unwrap());
            sleep(SECOND * 3 / 2);
            let share = meter.rate().unwrap().share_of(Rate::mbit(40));
            assert!(
                (0.98..1.02).contains(&share),
                "{shaper}, MTU {mtu}, offloads {offloads}: {share}"
            );
        }
    }
}

/// A read's windows are held down so that it queues little. Once free, it fills the buffer.
#[test]
fn a_throttle_ends_within_a_second_of_the_daemon() {
    for (shaper, signal) in [("edt", Signal::SIGKILL), ("htb", Signal::SIGSTOP)] {
        let stage = Scenario::Ingress.stage(LINK, 2).unwrap();
        let mut daemon = start(&stage.client, shaper, BULK_RULE);
        let read = Transfer::start(&stage.storage, &stage.client, 2049, 8).unwrap();
        let round_trip_ms = || {
            sleep(SECOND * 3 / 4);
            let requests = Requests::start(&stage.client, &stage.storage).unwrap();
            sleep(SECOND / 5);
            Spread::of(requests.finish().unwrap()).unwrap().median_ms
        };
        let throttled = round_trip_ms();
        daemon.signal(signal).unwrap();
        let free = round_trip_ms();
        assert!(free > 2.0 * throttled && read.is_unbroken(), "{shaper}: {throttled}, then {free}");
        daemon.stop(Signal::SIGTERM).unwrap();
        let mut detach = stage.client.netns.command(env!("CARGO_BIN_EXE_viplane"));
        assert!(
            detach
                .args(["detach", "--run-dir"])
                .arg(daemon.folder().unwrap())
                .status()
                .unwrap()
                .success()
        );
    }
}

/// Each is born into the queue that those before it have made.
#[test]
fn reads_that_start_one_after_another_share_the_link_and_keep_its_queue_short() {
    let stage = Scenario::Ingress.stage(LINK, 2).unwrap();
    let _daemon = start(&stage.client, "edt", BULK_RULE);
    let read = |_| {
        sleep(SECOND / 100);
        let [near, far] = stage.client.connect(&stage.storage, 2049).unwrap();
        Transfer::over(vec![[far, near]]).unwrap()
    };
    let reads: [Transfer; 6] = std::array::from_fn(read);
    sleep(SECOND / 2);

    let (before, requests) = (
        reads.each_ref().map(Transfer::received_bytes),
        Requests::start(&stage.client, &stage.storage).unwrap(),
    );
    sleep(SECOND);
    let moved: Vec<u64> =
        reads.iter().zip(before).map(|(read, before)| read.received_bytes() - before).collect();
    let request = Spread::of(requests.finish().unwrap()).unwrap();
    // A read can stay at its least window, which here moves 0.7 to 1 MB.
    assert!(
        request.median_ms < 3.0 && moved.iter().all(|&bytes| bytes > 400_000),
        "{request:?} beside {moved:?}"
    );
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
