//! Times `viplane tune` on an hour that is a real recording, repeated.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::figures::Figures;
use crate::recordings::{self, Start};
use crate::workload::Workload;

const HOUR_MS: f64 = 3_600_000.0;

pub fn run(congestion: &'static str) -> Result<Figures> {
    let (folder, mut figures) = (tempfile::tempdir()?, Figures::new());
    let hour = folder.path().join("hour.jsonl");
    for (name, workload, slower, faster) in [
        ("short", Workload::Short, 1.0, 1.0),
        ("long, scaled to 2 s steps at 100 Gbit/s", Workload::Long, 10.0, 100.0),
    ] {
        repeat(&recordings::latest(workload, congestion, Start::Defaults)?, &hour, slower, faster)?;
        let began = Instant::now();
        recordings::tune(&hour, &Start::Defaults.tuning())?;
        figures.extend([
            (format!("hour: {name}, MB"), fs::metadata(&hour)?.len() as f64 / 1e6),
            (format!("hour: {name}, seconds (under 60)"), began.elapsed().as_secs_f64()),
        ]);
    }
    Ok(figures)
}

/// The job is `slower`, and the link `faster`, by these factors.
fn repeat(recording: &Path, hour: &Path, slower: f64, faster: f64) -> Result<()> {
    let text = fs::read_to_string(recording)?;
    let mut lines: Vec<Value> = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    lines.iter_mut().for_each(|line| scale(line, "", slower, faster));
    let at_ms = |line: &Value| line["at_ms"].as_f64().unwrap_or_default();
    let length = lines.iter().map(at_ms).fold(1.0, f64::max);
    let (head, body): (Vec<_>, Vec<_>) =
        lines.iter().partition(|line| line["type"] == "start" || line["type"] == "settings");

    let mut output = BufWriter::new(File::create(hour)?);
    head.iter().try_for_each(|line| writeln!(output, "{line}"))?;
    for round in 0..(HOUR_MS / length).ceil() as u32 {
        for &line in &body {
            let mut later = line.clone();
            later["at_ms"] = (at_ms(line) + f64::from(round) * length).into();
            writeln!(output, "{later}")?;
        }
    }
    Ok(output.flush()?)
}

fn scale(value: &mut Value, key: &str, slower: f64, faster: f64) {
    let is_rate = key.ends_with("_bps");
    match (value.as_f64(), key) {
        (Some(ms), "at_ms" | "duration_ms" | "interval_ms") => *value = (ms * slower).into(),
        (Some(bytes), "bytes") => *value = ((bytes * slower * faster) as u64).into(),
        (Some(bps), _) if is_rate => *value = ((bps * faster) as u64).into(),
        _ => {
            for (name, inner) in value.as_object_mut().into_iter().flatten() {
                scale(inner, if is_rate { key } else { name }, slower, faster);
            }
        }
    }
}
