//! `viplane record` beside a real daemon and a job.

use std::fs;

use nix::sys::signal::Signal;
use nix::sys::wait::WaitPidFlag;
use viplane::tune::recording::Recording;

use crate::rig::{BULK_RULE, RATE, Rig, VIPLANE, eventually};
use crate::tune_rig::{Tuned, await_state, signal};
use crate::workloads::Process;

fn read(node: &Tuned) -> Option<Recording> {
    Recording::read(node.read("r.jsonl")?.as_bytes(), "r.jsonl").ok()
}

#[test]
fn a_recording_has_bursts_lanes_settings_and_pressure_but_no_flow() {
    let node = Tuned::new(Rig::new(), &format!("{BULK_RULE}[tuning]\nheadroom = 0.03\n"));
    let _checkpoint = node.rig.checkpoint();
    node.beside_a_job(|| {
        let mut command = node.rig.node.netns.command(VIPLANE);
        command.args("record --run-dir . --duration 10m -o r.jsonl".split(' '));
        let recorder = Process::start(command.current_dir(node.path(""))).unwrap();
        let has_all = |recording: Recording, spells: usize| {
            recording.spells.get(spells - 1).is_some_and(|spell| {
                let mut lines = spell.traffic.iter();
                spell.bursts.egress.iter().any(|burst| (100_000..120_000).contains(&burst.bytes))
                    && !spell.bursts.ingress.is_empty()
                    && lines
                        .any(|it| it.ways.egress.lanes.bulk.bytes > 0 && it.bulk_rtt_ms.is_some())
            })
        };
        eventually("all is recorded", || read(&node).is_some_and(|it| has_all(it, 1)));
        node.write("viplane.toml", BULK_RULE);
        assert_eq!(node.rig.command(&node.daemon, "reload").code, 0);
        eventually("the change is recorded", || read(&node).is_some_and(|it| has_all(it, 2)));
        signal(&recorder, Signal::SIGINT);
        await_state(&recorder, WaitPidFlag::WEXITED);
    });

    let recording = read(&node).unwrap();
    let settings = [0, 1].map(|spell| recording.spells[spell].settings);
    assert_eq!(settings.map(|it| it.tuning.headroom), [0.03, 0.01]);
    assert_eq!((settings[0].link_rate_bps, recording.torn_lines.len()), (Some(RATE), 0));
    assert!(recording.pressure.contains_key("tcp_retransmits"));
    let has_pressure = fs::read("/proc/pressure/io").is_ok();
    assert_eq!(recording.pressure.contains_key("io_stalled_us"), has_pressure);
    assert!(!node.read("r.jsonl").unwrap().contains("10.77."));
}

#[test]
fn a_recording_ends_on_time_and_outlasts_the_daemon() {
    let node = Tuned::new(Rig::new(), "");
    let record = |flags: &str| node.rig.command(&node.daemon, &format!("record {flags}"));
    for (flags, code, text) in [
        ("--duration 0s -o r.jsonl", 2, "more than 0"),
        ("--duration 1s -o none/r.jsonl", 1, "cannot write none/r.jsonl"),
        ("--duration 1s -o /dev/full", 1, "No space left"),
        ("--duration 700ms -o r.jsonl", 0, "with 0 bursts"),
    ] {
        let ran = record(flags);
        assert!(ran.code == code && ran.stderr.contains(text), "{flags}: {}", ran.stderr);
    }
    assert!(read(&node).unwrap().length_ms >= 700.0);

    fs::remove_file(node.path("r.jsonl")).unwrap();
    let cut_off = std::thread::scope(|scope| {
        let recorder = scope.spawn(|| record("--duration 10m -o r.jsonl"));
        eventually("it records", || read(&node).is_some_and(|it| it.length_ms > 0.0));
        assert_eq!(node.rig.command(&node.daemon, "stop").code, 0);
        recorder.join().unwrap()
    });
    assert!(cut_off.code != 0 && cut_off.stderr.contains("ends early"), "{}", cut_off.stderr);

    let kept = node.read("r.jsonl");
    assert_eq!(record("--duration 1s -o r.jsonl").code, 69);
    assert!(read(&node).is_some() && node.read("r.jsonl") == kept);
}
