//! GPU counters, from a server and an nvidia-smi that the tests make.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use viplane::profile::counters::{Counters, Poller, Source};

const PAGE: &str = r#"# HELP DCGM_FI_DEV_SM_CLOCK SM clock frequency (in MHz).
DCGM_FI_DEV_SM_CLOCK{gpu="0",modelName="a, b}",pod="one"} 1410
DCGM_FI_DEV_SM_CLOCK{gpu="0",modelName="a, b}",pod="two"} 1410
DCGM_FI_PROF_SM_OCCUPANCY{vgpu="9",gpu="1",GPU_I_ID="3"} 0.25 1700000000000
DCGM_FI_DEV_FB_USED{gpu="0"} 2.048e3
DCGM_FI_DEV_GPU_UTIL{gpu="0"} 9223372036854775794
DCGM_FI_PROF_SM_ACTIVE{gpu="0"} NaN
DCGM_FI_DEV_GPU_TEMP{gpu="0"} 60
"#;

/// Gives the answers in turn, and then accepts no more connections.
fn exporter(answers: &'static [(u16, &str)]) -> (Source, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, kept) =
        (format!("http://me:secret@{}", listener.local_addr().unwrap()), listener.try_clone());
    thread::spawn(move || {
        for ((status, body), stream) in answers.iter().zip(listener.incoming().flatten()) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let status = if request[0].starts_with("GET /metrics ") { *status } else { 404 };
            let _ = write!(&stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
        }
    });
    (url.parse().unwrap(), kept.unwrap())
}

/// Another process writes it: a file that this one has open for writing could not be run.
fn nvidia_smi(folder: &Path, script: &str) -> PathBuf {
    let path = folder.join("nvidia-smi");
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(
        Command::new("sh").args(["-c", write]).arg(&path).arg(script).status().unwrap().success()
    );
    path
}

fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(60), "{what} never came");
        thread::sleep(Duration::from_millis(5));
    }
}

fn poll(source: Source, times: u64) -> Counters {
    let poller = Poller::start(source, Duration::from_millis(10));
    wait_until("a poll", || poller.polls() >= times);
    poller.finish()
}

fn means(counters: &Counters) -> Vec<String> {
    let summaries = counters.series.iter().map(|series| series.summary());
    summaries.map(|s| format!("{} {} {}", s.gpu, serde_json::json!(s.counter), s.mean)).collect()
}

#[test]
fn an_exporter_is_read_across_a_failed_poll() {
    let (source, _listener) = exporter(&[(200, PAGE), (503, ""), (200, PAGE)]);
    let counters = poll(source, 3);
    assert_eq!(
        means(&counters),
        [
            r#"1/3 "sm_occupancy_percent" 25"#,
            r#"0 "memory_used_mib" 2048"#,
            r#"0 "sm_clock_mhz" 1410"#
        ]
    );
    assert!(counters.series.iter().all(|s| s.points.len() == 2 && s.points[0].0 < s.points[1].0));
    let note = &counters.notes[0];
    assert!(note.starts_with("GPU counters from dcgm-exporter at 127.0.0.1:"), "{note}");
    assert!(note.ends_with("polls failed: it answers 503 Service Unavailable"), "{note}");
}

#[test]
fn a_wrong_or_silent_server_costs_only_a_note() {
    let (wrong, _listener) = exporter(&[(200, "<html>")]);
    assert!(poll(wrong, 1).notes[0].ends_with("its answer has no GPU counters"));
    let (silent, listener) = exporter(&[]);
    let poller = Poller::start(silent, Duration::from_secs(1));
    let _unanswered = listener.accept().unwrap();
    let counters = poller.finish();
    assert!(counters.series.is_empty() && counters.notes[0].starts_with("no GPU counters from"));
}

#[test]
fn nvidia_smi_is_read_though_a_gpu_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"[ "$1" = --query-gpu=index,utilization.gpu,utilization.memory,memory.used,clocks.sm,clocks.mem ] || exit 2
        echo '0, 97, [N/A], 70000, 1980, 2619'; echo 'Unable to determine the device handle for GPU1'; exit 15"#;
    let counters = poll(Source::NvidiaSmi(nvidia_smi(folder.path(), script)), 2);
    assert_eq!(
        means(&counters),
        [
            r#"0 "busy_percent" 97"#,
            r#"0 "memory_used_mib" 70000"#,
            r#"0 "sm_clock_mhz" 1980"#,
            r#"0 "memory_clock_mhz" 2619"#
        ]
    );
}

#[test]
fn a_broken_nvidia_smi_costs_only_a_note() {
    let folder = tempfile::tempdir().unwrap();
    for (script, cause) in [
        ("echo 'no driver' >&2; exit 9", "it failed (exit status: 9): no driver"),
        ("yes", "it prints over 65536 bytes"),
        ("sleep 100", "it does not answer in 5 s"),
    ] {
        let counters = poll(Source::NvidiaSmi(nvidia_smi(folder.path(), script)), 1);
        assert!(
            counters.series.is_empty() && counters.notes[0].ends_with(cause),
            "{:?}",
            counters.notes
        );
    }
    assert!(
        poll(Source::NvidiaSmi(folder.path().join("absent")), 1).notes[0].contains("No such file")
    );
}

#[test]
fn a_hung_nvidia_smi_ends_with_the_profile() {
    let folder = tempfile::tempdir().unwrap();
    let program = nvidia_smi(folder.path(), r#"echo $$ > "$0.pid"; exec sleep 100"#);
    let poller = Poller::start(Source::NvidiaSmi(program.clone()), Duration::from_secs(1));
    let pid = || std::fs::read_to_string(program.with_extension("pid")).unwrap_or_default();
    wait_until("its start", || pid().ends_with('\n'));
    assert!(poller.finish().series.is_empty());
    wait_until("its end", || !Path::new("/proc").join(pid().trim()).exists());
}

#[test]
fn the_first_source_that_answers_is_taken() {
    let folder = tempfile::tempdir().unwrap();
    let smi = Source::NvidiaSmi(nvidia_smi(folder.path(), "echo '0, 1, 2, 3, 4, 5'"));
    for (answers, taken) in [(&[(200, PAGE)], "dcgm-exporter"), (&[(404, "")], "/nvidia-smi")] {
        let (exporter, _listener) = exporter(answers);
        let poller = Poller::start_first_of([exporter, smi.clone()], Duration::from_secs(3600));
        wait_until("a poll", || poller.polls() > 0);
        let Counters { series, notes } = poller.finish();
        assert!(!series.is_empty() && notes[0].contains(taken), "{notes:?}");
    }
}

#[test]
fn a_bad_source_is_refused_and_off_is_silent() {
    for (text, hint) in
        [("dcgm", "auto, off"), ("https://node", "no TLS"), ("ftp://node", "http://HOST")]
    {
        assert!(text.parse::<Source>().err().unwrap().contains(hint));
    }
    assert!(Poller::start(Source::Off, Duration::ZERO).finish().notes.is_empty());
}
