//! Seeded mutations of good input, for each parser of our own. Any answer will do but a panic or
//! a hang, and some inputs must still be taken, or the mutations would test only the first check.

use std::path::Path;
use std::time::SystemTime;

use fastrand::Rng;
use viplane::daemon::socket::Request;
use viplane::history::{Findings, read};
use viplane::policy::{Config, Rate};
use viplane::replay::Capture;
use viplane::report::page::{Recording, render};
use viplane::tune::model::Subject;
use viplane::tune::recording;

const WORDS: [&str; 16] = [
    "0",
    "-1",
    "1e308",
    "-1e308",
    "18446744073709551615",
    "99999999999",
    "nan",
    "null",
    "\"\"",
    "[]",
    "{}",
    "*",
    "é",
    "\n",
    "%",
    "'",
];

pub fn mutate(sample: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let number =
            bytes[at..].iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count();
        let (end, from) =
            ((at + random.usize(..12)).min(bytes.len()), random.usize(..sample.len()));
        let (end, with) = match random.u8(..8) {
            0 => (end, vec![]),
            1 => (at, sample[from..].iter().take(random.usize(..40)).copied().collect()),
            2 | 3 => ((at + 1).min(bytes.len()), vec![random.u8(..)]),
            _ => (at + number, WORDS[random.usize(..WORDS.len())].into()),
        };
        bytes.splice(at..end, with);
    }
    bytes
}

fn fuzz(samples: &[&[u8]], rounds: usize, is_taken: impl Fn(&[u8]) -> bool) {
    let mut random = Rng::with_seed(1);
    assert!(samples.iter().all(|sample| is_taken(sample)));
    let taken = (0..rounds)
        .filter(|round| is_taken(&mutate(samples[round % samples.len()], &mut random)))
        .count();
    assert!(taken > rounds / 100 && taken < rounds, "{taken} of {rounds} were taken");
}

#[test]
fn configs() {
    let examples = include_str!("../../docs/config.md").split("```toml\n").skip(1);
    let samples: Vec<_> =
        examples.map(|example| example.split("```").next().unwrap().as_bytes()).collect();
    fuzz(&samples, 3000, |bytes| {
        let config = Config::parse(Path::new("f"), &String::from_utf8_lossy(bytes));
        config.and_then(|config| config.check_lanes(Some(Rate::mbit(100_000)))).is_ok()
    });
}

#[test]
fn requests() {
    let lines = include_str!("../../docs/socket.md").lines();
    let samples: Vec<_> =
        lines.filter(|line| line.starts_with("{\"request")).map(str::as_bytes).collect();
    fuzz(&samples, 50_000, |bytes| serde_json::from_slice::<Request>(bytes).is_ok());
}

#[test]
fn event_streams() {
    fuzz(&[include_bytes!("../data/events-v1.jsonl")], 600, |bytes| {
        Recording::read(bytes, "f").and_then(|read| render(&read)).is_ok()
    });
}

#[test]
fn histories() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(&[crate::history::HISTORY.as_bytes()], 3000, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        let mut records = Vec::new();
        let read = read(file.path(), &mut |record| records.push(record));
        read.and_then(|_| Findings::of(records, SystemTime::UNIX_EPOCH))
            .map(|found| found.to_string())
            .is_ok()
    });
}

#[test]
fn recordings() {
    let sample: String = crate::tune::RECORDING.split_inclusive('\n').take(60).collect();
    fuzz(&[sample.as_bytes()], 1000, |bytes| {
        let read = recording::Recording::read(bytes, "f");
        read.map(|read| (Subject::all_in(&read), read.strain())).is_ok()
    });
}

#[test]
fn captures() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let pcap = |link| {
        words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, link, 1, 2, 24, 60, 0x45, 0, 0, 0, 0, 0])
    };
    let section = [0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28];
    let with_resolution = [1, 32, 1, 0, 0x1_0009, 9, 0, 32];
    let pcapng = words(
        &[&section[..], &with_resolution, &[6, 48, 0, 1, 2, 16, 60, 1, 2, 3, 4, 48]].concat(),
    );
    fuzz(&[&pcap(1), &pcap(101), &pcap(113), &pcap(276), &pcapng], 400, |bytes| {
        Capture::open(bytes)
            .and_then(|capture| capture.each_packet(|_| Ok(())))
            .is_ok_and(|damage| damage.is_none())
    });
}
