//! The right to change a node, which one tuner holds at a time, and its journal of kernel settings.
//!
//! The lock goes with its process. So a journal whose lock is free is a dead tuner's, and one whose
//! lock is held is a trial that goes on. It is not the daemon's journal, which the daemon alone writes.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::kernel::{Alteration, Alterations, Shaped};
use crate::daemon::socket::{self, Request};
use crate::failure::Kind;
use crate::host::{files, netns_id};
use crate::report::Status;

const VERSION: u32 = 1;
const JOURNAL: &str = "tune.json";
const LOCK: &str = "tune.lock";

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    kernel: Alterations,
}

pub struct Custody {
    pub run_dir: PathBuf,
    saved: Saved,
    _lock: File,
}

impl Custody {
    /// First puts back what a dead tuner left.
    pub fn take(run_dir: &Path, tell: &dyn Fn(&str)) -> Result<Self> {
        Self::unless_held(run_dir, tell)?.with_context(|| {
            format!("another `viplane tune` is at work in {}: let it end", run_dir.display())
        })
    }

    pub fn unless_held(run_dir: &Path, tell: &dyn Fn(&str)) -> Result<Option<Self>> {
        let path = run_dir.join(LOCK);
        let mut options = File::options();
        let options = options.create(true).append(true).mode(0o600);
        let lock = fs::create_dir_all(run_dir)
            .and_then(|()| options.open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }

        let path = run_dir.join(JOURNAL);
        let read =
            || files::unless_missing(fs::read(&path))?.map(|bytes| parse(&bytes)).transpose();
        let saved = match read().with_context(|| format!("cannot read {}", path.display()))? {
            Some(left) if left.kernel.is_of_this_boot()? => left,
            _ => Saved { version: VERSION, kernel: Alterations::here(Vec::new())? },
        };
        let mut custody = Self { run_dir: run_dir.into(), saved, _lock: lock };
        custody.undo(&|news| tell(&format!("after a trial that was killed: {news}")))?;
        Ok(Some(custody))
    }

    pub fn has_journal(run_dir: &Path) -> bool {
        run_dir.join(JOURNAL).exists()
    }

    /// Whatever was made before must have been undone.
    pub fn make(&mut self, alterations: Vec<Alteration>) -> Result<()> {
        assert!(self.saved.kernel.all.is_empty());
        self.saved.kernel = Alterations::here(alterations)?;
        self.save()?;
        self.saved.kernel.make()
    }

    pub fn undo(&mut self, tell: &dyn Fn(&str)) -> Result<()> {
        let undone = self.saved.kernel.undo(tell);
        undone
            .and(self.save())
            .context("a kernel setting is not back: `viplane tune --recover` tries again")
    }

    /// It needs no fsync: a power cut undoes the changes too.
    fn save(&self) -> Result<()> {
        let path = self.run_dir.join(JOURNAL);
        if self.saved.kernel.all.is_empty() {
            return files::remove(&path);
        }
        files::replace(&path, &serde_json::to_vec_pretty(&self.saved)?)
    }

    /// Ends what is left of a dead tuner's lease, so that the status shows the config's values.
    pub fn meet_daemon(&self) -> Result<(Status, Shaped)> {
        if socket::status(&self.run_dir)?.tuning.is_none() {
            return Err(
                Kind::Unavailable.error("the running viplane is too old to be tuned: restart it")
            );
        }
        let answer = self.end_lease()?;
        let status = socket::status(&self.run_dir)?;
        let shaped = Shaped {
            ifindexes: status.devices.iter().map(|device| device.port.ifindex).collect(),
            is_in_another_namespace: answer["netns"] != netns_id()?,
        };
        Ok((status, shaped))
    }

    pub fn end_lease(&self) -> Result<serde_json::Value> {
        socket::ask(&self.run_dir, &Request::Tune { tuning: Default::default(), lifetime: None })
    }
}

fn parse(bytes: &[u8]) -> Result<Saved> {
    files::parse_versioned(bytes, VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &[u8] = include_bytes!("../../tests/data/tune-journal-v1.json");

    #[test]
    fn a_version_1_journal_opens_whole() {
        let saved = serde_json::to_value(parse(FIXTURE).unwrap()).unwrap();
        assert_eq!(saved, serde_json::from_slice::<serde_json::Value>(FIXTURE).unwrap());
    }

    #[test]
    fn one_tuner_holds_a_folder_and_a_journal_of_another_boot_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(JOURNAL), FIXTURE).unwrap();
        let _held = Custody::take(folder.path(), &|news| panic!("{news}")).unwrap();
        assert!(!Custody::has_journal(folder.path()));
        assert!(Custody::unless_held(folder.path(), &|_| {}).unwrap().is_none());
    }
}
