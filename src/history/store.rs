//! The history's files: JSON lines in segments, of which the oldest is deleted to make room.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::record::{Record, VERSION};
use crate::host::json_lines;
use crate::policy::Size;

const SEGMENTS: u64 = 8;
/// Several nodes' folders may be copied into one.
const MAX_DEPTH: u32 = 4;

pub fn folder_in(state_dir: &Path) -> PathBuf {
    state_dir.join("history")
}

/// The oldest first.
fn segments(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut all =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    all.sort();
    Ok(all)
}

fn is_segment(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with("history-") && name.ends_with(".jsonl"))
}

pub struct Writer {
    folder: PathBuf,
    /// With its length. After a failure there is none, so that a torn line stays the last.
    segment: Option<(File, u64)>,
}

impl Writer {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, segment: None }
    }

    pub fn append(&mut self, record: &Record, Size(most): Size) -> Result<()> {
        let line = serde_json::to_string(record)? + "\n";
        let mut append = || {
            let (mut file, length) = match self.segment.take() {
                Some((file, length)) if length + line.len() as u64 <= most / SEGMENTS => {
                    (file, length)
                }
                _ => (self.start_segment(most - most / SEGMENTS)?, 0),
            };
            file.write_all(line.as_bytes())
                .map(|()| self.segment = Some((file, length + line.len() as u64)))
        };
        append().with_context(|| format!("cannot write the history in {}", self.folder.display()))
    }

    /// The older ones may hold `kept` bytes.
    fn start_segment(&self, kept: u64) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let mut total = 0;
        for older in segments(&self.folder)?.iter().rev().filter(|path| is_segment(path)) {
            let length = fs::metadata(older)?.len();
            total += length;
            // A full disk leaves empty ones.
            if total > kept || length == 0 {
                fs::remove_file(older)?;
            }
        }
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        File::create_new(self.folder.join(format!("history-{micros:017}.jsonl")))
    }
}

/// Reads a file, or the segments in a folder and those below it. Returns how many lines were torn.
pub fn read(path: &Path, each: &mut impl FnMut(Record)) -> Result<usize> {
    read_below(path, MAX_DEPTH, each)
}

fn read_below(path: &Path, depth: u32, each: &mut impl FnMut(Record)) -> Result<usize> {
    let unreadable = || format!("cannot read {}", path.display());
    if !path.is_dir() {
        let file = BufReader::new(File::open(path).with_context(unreadable)?);
        let name = path.display().to_string();
        let torn =
            json_lines::read(file, &name, "a viplane history", |line| parse(line).map(&mut *each));
        return Ok(torn?.len());
    }
    let inner = segments(path).with_context(unreadable)?.into_iter();
    let inner = inner.filter(|inner| is_segment(inner) || (depth > 0 && inner.is_dir()));
    inner.map(|inner| read_below(&inner, depth.saturating_sub(1), each)).sum()
}

fn parse(value: Value) -> Result<Record> {
    let version = value["v"].as_u64().unwrap_or(VERSION.into());
    ensure!(version == u64::from(VERSION), "a history of version {version} needs a newer viplane");
    serde_json::from_value(value).context("this is not a record of a viplane history")
}
