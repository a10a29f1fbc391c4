//! `viplane tune` on a real recording: a Gloo job beside a checkpoint, with a fifth of the link
//! kept idle by its `headroom`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use viplane::policy::{Config, Rate};
use viplane::tune::model::{Model, Objective, Options, Proposal, Subject};
use viplane::tune::recording::Recording;
use viplane::tune::review::{CONFIG_FILE, Finding, JSON_FILE, PAGE_FILE, Review, SYSCTL_FILE};

pub const RECORDING: &str = include_str!("../data/recording-v1.jsonl");
const NOBODY: u32 = 65_534;

struct Tuned {
    folder: TempDir,
    code: i32,
    stdout: String,
    stderr: String,
}

/// Never as root. The recordings are 0.jsonl, 1.jsonl and so on.
fn tune(recordings: &[&str], flags: &str) -> Tuned {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    // The build folder may be closed to other users.
    let program = fs::File::open(env!("CARGO_BIN_EXE_viplane")).unwrap();
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(program).current_dir(&folder).args(["tune", "--run-dir", "run", "-o", "out"]);
    for (index, recording) in recordings.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.jsonl")), recording).unwrap();
        command.arg(format!("{index}.jsonl"));
    }
    if nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.args(flags.split_whitespace()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Tuned { folder, code: output.status.code().unwrap(), stdout, stderr }
}

impl Tuned {
    fn file(&self, name: &str) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        fs::read_to_string(self.folder.path().join("out").join(name)).unwrap()
    }

    fn review(&self) -> Review {
        serde_json::from_str(&self.file(JSON_FILE)).unwrap()
    }

    fn headroom(&self) -> Finding {
        self.review().findings.into_iter().find(|it| it.setting == "headroom").unwrap()
    }
}

/// A line that is set to null is left out.
fn edited(edit: impl Fn(&str, &mut Value)) -> String {
    let lines = RECORDING.lines().map(|line| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        edit(line["type"].clone().as_str().unwrap(), &mut line);
        line
    });
    lines.filter(|line| !line.is_null()).map(|line| format!("{line}\n")).collect()
}

fn with_field(kind: &str, pointer: &str, value: Value) -> String {
    edited(|own, line| {
        if own == kind {
            *line.pointer_mut(pointer).unwrap() = value.clone();
        }
    })
}

fn only(keep: impl Fn(&str, f64) -> bool) -> String {
    edited(|kind, line| {
        if !keep(kind, line["at_ms"].as_f64().unwrap_or_default()) {
            *line = Value::Null;
        }
    })
}

fn subjects(recording: &str) -> Vec<Subject> {
    Subject::all_in(&Recording::read(recording.as_bytes(), "f").unwrap()).unwrap()
}

#[test]
fn a_poor_setting_is_found_and_shown_with_its_evidence() {
    let tuned = tune(&[RECORDING], "--trials 40");
    let (review, headroom) = (tuned.review(), tuned.headroom());
    let drop_in = Config::parse(CONFIG_FILE.as_ref(), &tuned.file(CONFIG_FILE)).unwrap().tunables;
    assert!(headroom.old == "0.2" && drop_in.headroom < 0.05, "{}", tuned.stdout);
    assert_eq!(headroom.new, Some(format!("{:?}", drop_in.headroom)));
    assert!(headroom.evidence.contains("held-out replays"));
    assert!(review.changes().all(|change| change.gain.unwrap().low > 0.0));
    assert!(review.changes().all(|change| !["ecn", "queue_limit"].contains(&&*change.setting)));

    // Real runs of this job gain about 13%.
    let (gain, error) = (review.gain.unwrap(), review.model_error.unwrap());
    assert!(0.05 < gain.low && gain.low < gain.high && gain.high < 0.25, "{gain:?}");
    assert!([error.burst_time, error.bulk_rate].iter().all(|it| (1e-4..0.1).contains(it)));

    assert!(tuned.stdout.starts_with("Objective: ") && tuned.stdout.contains("model's error is"));
    assert!(tuned.stdout.contains("the changes take the all-reduce from 10."), "{}", tuned.stdout);
    assert!(tuned.stderr.contains("searching: 20 of 40"), "{}", tuned.stderr);
    assert!(tuned.file(SYSCTL_FILE).lines().all(|line| line.starts_with('#')));
    let page = tuned.file(PAGE_FILE);
    assert_eq!(page.matches("<svg").count(), 5);
    assert!(!page.contains("src=") && !page.contains("NaN"));
}

#[test]
fn a_fleet_has_one_result_that_only_the_seed_changes() {
    let other =
        RECORDING.replace("node1", "node2").replace("\"headroom\":0.2", "\"headroom\":0.19");
    let idle = only(|kind, _| kind != "burst");
    let [one, reordered, reseeded] =
        [([RECORDING, &other], 1), ([&other, RECORDING], 1), ([RECORDING, &other], 2)].map(
            |([a, b], seed)| tune(&[a, b, &idle], &format!("--json --trials 10 --seed {seed}")),
        );

    let (headroom, notes) = (one.headroom(), one.review().notes.join("\n"));
    assert!(headroom.old == "0.19, 0.2" && headroom.new.is_some(), "{}", one.stdout);
    assert!(notes.contains("node1 e0 egress") && notes.contains("node2 e0 egress"), "{notes}");
    assert!(notes.contains("Left out: 2.jsonl has no bursts"), "{notes}");
    assert_eq!(one.stdout, reordered.stdout);
    assert_ne!(one.review().gain.unwrap().mean, reseeded.review().gain.unwrap().mean);
}

#[test]
fn a_gain_within_the_error_on_the_held_out_half_is_none() {
    let slower_later = edited(|kind, line| {
        if kind == "burst" && line["at_ms"].as_f64() > Some(4500.0) {
            line["duration_ms"] = json!(line["duration_ms"].as_f64().unwrap() * 1.6);
        }
    });
    let tuned = tune(&[&slower_later], "--trials 10");
    let review = tuned.review();
    assert!(review.model_error.unwrap().burst_time > 0.2, "{}", tuned.stdout);
    assert!(review.gain.is_none() && review.changes().count() == 0, "{}", tuned.stdout);
    for text in ["poor fit", "seemed to gain", "Gain: none"] {
        assert!(tuned.stdout.contains(text), "{}", tuned.stdout);
    }
    assert!(!tuned.file(CONFIG_FILE).contains('='));
}

#[test]
fn more_link_is_no_gain_if_bulk_is_sated_or_counts_for_nothing() {
    let sated = with_field("traffic", "/egress/bulk/bytes", json!(5_000_000));
    for tuned in [tune(&[&sated], "--trials 10"), tune(&[RECORDING], "--trials 10 --bulk-weight 0")]
    {
        assert_eq!(tuned.headroom().new, None, "{}", tuned.stdout);
    }
}

#[test]
fn a_recording_that_cannot_be_used_says_what_is_needed() {
    let cases = [
        (only(|_, at_ms| at_ms < 3100.0), "0.jsonl is too short: its 3.0 s give 2 of the 6"),
        (only(|kind, _| kind == "start"), "Record 53 bursts or more, and over 6 s"),
        (only(|kind, _| kind != "burst"), "has no bursts: record while a job runs"),
        (
            with_field("traffic", "/egress/bulk/bytes", json!(0)),
            "has no bulk traffic, and without any the settings make no difference",
        ),
        (with_field("settings", "/shaping", json!(false)), "record while it shapes"),
        (RECORDING.replace("\"v\":1", "\"v\":2"), "version 2, and this viplane reads version 1"),
        (String::new(), "0.jsonl is empty"),
        (include_str!("../data/events-v1.jsonl").into(), "0.jsonl:1: this is not the first line"),
        (RECORDING.repeat(2), "a second recording begins here"),
        (RECORDING.replacen('\n', "\nhello\n", 1), "0.jsonl:2: this is not a line of a file from"),
        (with_field("burst", "/duration_ms", json!(-1)), "-1.0 ms is no time"),
        (with_field("settings", "/tuning/headroom", json!(7)), "0.jsonl:2: headroom is 7.0"),
    ];
    for (recording, text) in cases {
        let Tuned { folder, code, stdout, stderr } = tune(&[&recording], "");
        assert!(code == 1 && stdout.is_empty() && stderr.contains(text), "{text}: {stderr}");
        assert!(!folder.path().join("out").exists());
    }
    for (flags, code, text) in [
        ("none.jsonl", 1, "cannot open none.jsonl"),
        ("./0.jsonl", 2, "./0.jsonl is named twice"),
        ("--trials 0", 2, "--trials must be from 10"),
        ("--bulk-weight nan", 2, "a number from 0 to 10"),
        ("--live", 2, "take no recording"),
    ] {
        let tuned = tune(&[RECORDING], flags);
        assert!(tuned.code == code && tuned.stderr.contains(text), "{flags}: {}", tuned.stderr);
    }
}

#[test]
fn a_torn_last_line_is_named_and_the_rest_is_used() {
    let last = RECORDING.lines().last().unwrap();
    let tuned = tune(&[&format!("{RECORDING}{}", &last[..30])], "--trials 10");
    let warning = format!("0.jsonl:{}: the line is cut short", RECORDING.lines().count() + 1);
    assert!(tuned.stderr.contains(&warning) && tuned.headroom().new.is_some(), "{}", tuned.stderr);

    let line = r#"{"v":1,"type":"burst","at_ms":-1.5e3,"iface":"é\u00e9","x":[true,null]}"#;
    let start = RECORDING.split_inclusive('\n').next().unwrap().as_bytes();
    for length in 1..line.len() {
        let torn = [start, &line.as_bytes()[..length]].concat();
        assert_eq!(Recording::read(&torn[..], "f").unwrap().torn_lines, [2], "at {length}");
    }
}

#[test]
fn the_passages_are_the_same_however_the_file_was_saved() {
    let expected = format!("{:?}", subjects(RECORDING));
    for variant in [
        RECORDING.replace('\n', "\r\n"),
        format!("\u{feff}{RECORDING}\n\n\0\0\0rest"),
        RECORDING.trim_end().into(),
        format!("{RECORDING}{}\n", json!({ "v": 1, "type": "later", "at_ms": 1 })),
        edited(|_, line| line["later"] = json!(1)),
    ] {
        assert_eq!(format!("{:?}", subjects(&variant)), expected);
    }
}

#[test]
fn a_version_1_recording_reads_as_what_was_measured() {
    let [subject] = &subjects(RECORDING)[..] else { panic!("only egress has bulk traffic") };
    assert_eq!((&*subject.name, subject.tuning.headroom), ("node1 e0 egress", 0.2));
    for passage in subject.training.iter().chain(&subject.held_out) {
        assert_eq!((passage.capacity, passage.flows), (Rate::mbit(1000), 8));
        assert!(passage.base_rtt.unwrap() < Duration::from_micros(200));
        assert!((10.0..11.5).contains(&passage.seen.burst_ms), "{:?}", passage.seen);
        assert!((Rate::mbit(420)..Rate::mbit(490)).contains(&passage.seen.bulk));
    }
}

#[test]
fn a_live_trial_is_not_taken_for_the_old_settings() {
    let settings =
        RECORDING.lines().nth(1).unwrap().replace("\"headroom\":0.2", "\"headroom\":0.3");
    let last = |line: &str| subjects(&format!("{RECORDING}{line}\n"))[0].tuning.headroom;
    assert_eq!(last(&settings), 0.3);
    assert_eq!(last(&settings.replace("\"on_trial\":false", "\"on_trial\":true")), 0.2);
}

#[test]
fn a_node_that_was_short_of_something_else_is_named() {
    let strain = |counts: Value| {
        let recording = with_field("host", "/counts", counts);
        Recording::read(recording.as_bytes(), "f").unwrap().strain()
    };
    assert_eq!(strain(json!({ "io_stalled_us": 1000 })), None);
    let told = strain(json!({ "io_stalled_us": 250_000 })).unwrap();
    assert!(told.starts_with("node1 was short of disk for 50% of the time"), "{told}");
}

#[test]
fn the_oddest_link_that_a_recording_may_tell_of_ends_without_a_panic() {
    for recording in [
        with_field("settings", "/mtu", json!(65_536)).replace("\"htb\"", "\"edt\""),
        with_field("settings", "/link_rate_bps", json!(Rate::MIN)),
        with_field("settings", "/link_rate_bps", Value::Null),
        with_field("traffic", "/flows/bulk", json!(u64::MAX)),
        with_field("traffic", "/bulk_rtt_ms", json!(1e9)),
        with_field("burst", "/bytes", json!(1)),
    ] {
        let subjects = subjects(&recording);
        let options = Options { objective: Objective::default(), trials: 1, seed: 1 };
        let model = Model::fit(&subjects, options, &|_, _, _| ());
        assert!([0.0, 1.0].iter().all(|&end| model.trial(&Proposal::at(&[end; 7])).is_finite()));
    }
}
