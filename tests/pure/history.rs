//! The history's files, and what `why` makes of them.

use std::fs;
use std::process::Command;

use serde_json::Value;
use viplane::history::{Record, Writer, read};
use viplane::policy::Size;

pub const HISTORY: &str = include_str!("../data/history-v1.jsonl");

/// The exit code, stdout and stderr, with each node's lines in a folder of its own.
fn why(history: &str, flags: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let second = history.find("\"node-2\"").and_then(|at| history[..at].rfind('{')).unwrap_or(0);
    for (node, lines) in [("a", &history[..second]), ("b", &history[second..])] {
        fs::create_dir(folder.path().join(node)).unwrap();
        fs::write(folder.path().join(node).join("history-1.jsonl"), lines).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_viplane"))
        .arg("why")
        .arg(folder.path())
        .args(flags)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn version_1_histories_of_two_nodes_give_the_time_the_node_and_the_cause() {
    let found: Value = serde_json::from_str(&why(HISTORY, &["--json"]).1).unwrap();
    let [episode] = &found["episodes"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        [&episode["from"], &episode["to"], &episode["cause"]],
        ["2026-03-01T10:03:00Z", "2026-03-01T10:05:00Z", "fabric"]
    );
    let first = &episode["nodes"][0];
    assert!(
        first["host"] == "node-2"
            && first["paused"] == true
            && first["slow"]["own_delay_ms"] == 0.0,
        "{first}"
    );
    assert!(why(HISTORY, &[]).1.contains("steps took 420 ms, against the usual 152"));
    assert!(why(HISTORY, &["--since", "1s"]).1.contains("no steps in that time"));
}

#[test]
fn another_job_is_not_a_slow_one() {
    let larger = HISTORY.replace("6300000,\"step_ms\":420", "20000000,\"step_ms\":420");
    assert!(why(&larger, &[]).1.starts_with("No steps were slow"));
}

#[test]
fn a_torn_line_is_left_out_and_a_foreign_one_is_named() {
    let (code, printed, said) =
        why(&format!("{}{}\0\0", HISTORY.replace('\n', "\r\n"), &HISTORY[..50]), &[]);
    assert!(code == 0 && printed == why(HISTORY, &[]).1 && said.contains("cut short"), "{said}");
    for (history, text) in [
        ("hello", "jsonl:1: this is not a line"),
        ("{\"v\":2}", "version 2 needs a newer"),
        ("", "no records"),
    ] {
        let (code, _, said) = why(history, &[]);
        assert!(code == 1 && said.contains(text), "{said}");
    }
}

#[test]
fn the_files_keep_to_their_size_and_hold_the_newest_records() {
    let (folder, mut record) = (
        tempfile::tempdir().unwrap(),
        serde_json::from_str::<Record>(HISTORY.lines().next().unwrap()).unwrap(),
    );
    let mut writer = Writer::new(folder.path().into());
    for number in 0..500 {
        record.seconds = number.into();
        writer.append(&record, Size(16_000)).unwrap();
        assert!(
            fs::read_dir(&folder)
                .unwrap()
                .map(|file| file.unwrap().metadata().unwrap().len())
                .sum::<u64>()
                <= 16_000
        );
    }
    let mut kept = Vec::new();
    read(folder.path(), &mut |record| kept.push(record.seconds as usize)).unwrap();
    assert!(kept.len() > 40 && kept == Vec::from_iter(500 - kept.len()..500), "{kept:?}");
}
