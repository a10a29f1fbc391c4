//! Real recordings, which stay in the target folder for the cases that only read them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use viplane::policy::{Config, Tunables};
use viplane::tune::Knob;
use viplane::tune::review::{CONFIG_FILE, Review};

use crate::workload::{VIPLANE, Workload};

/// What is in force during a recording.
#[derive(Clone, Copy)]
pub enum Start {
    Defaults,
    Poor,
}

impl Start {
    pub const BOTH: [Self; 2] = [Self::Defaults, Self::Poor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Defaults => "defaults",
            Self::Poor => "poor",
        }
    }

    pub fn tuning(self) -> Tunables {
        match self {
            Self::Defaults => Tunables::default(),
            Self::Poor => Tunables {
                queue_target: Duration::from_millis(5),
                max_hold: Duration::from_millis(5),
                headroom: 0.2,
                forecast: false,
                ..Tunables::default()
            },
        }
    }
}

pub fn make(workload: Workload, congestion: &'static str) -> Result<()> {
    let mut running = workload.start(congestion)?;
    let record = |start: Start| running.record(&start.tuning(), &path(workload, congestion, start));
    Start::BOTH.into_iter().try_for_each(record)
}

fn path(workload: Workload, congestion: &str, start: Start) -> PathBuf {
    let name = format!("{}-{congestion}-{}.jsonl", workload.name(), start.name());
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub fn latest(workload: Workload, congestion: &'static str, start: Start) -> Result<PathBuf> {
    let path = path(workload, congestion, start);
    if !path.exists() {
        make(workload, congestion)?;
    }
    Ok(path)
}

/// With the settings that a daemon has once the drop-in is added to `old`.
pub fn tune(recording: &Path, old: &Tunables) -> Result<(Review, Tunables)> {
    let folder = recording.with_extension("tuned");
    let mut command = Command::new(VIPLANE);
    command.args(["tune", "--json", "--run-dir"]).args([&folder, recording]).arg("-o").arg(&folder);
    let output = command.stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let (review, file): (Review, _) =
        (serde_json::from_slice(&output.stdout)?, folder.join(CONFIG_FILE));
    let new = Config::parse(&file, &std::fs::read_to_string(&file)?)?.tunables;
    let is_changed = |knob: &Knob| review.changes().any(|change| change.setting == knob.key());
    let changed = Knob::ALL.into_iter().filter(is_changed);
    let tuned = changed.fold(*old, |tuning, knob| knob.copied(tuning, &new));
    eprintln!("{}:\n{review}", recording.display());
    Ok((review, tuned))
}
