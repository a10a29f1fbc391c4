//! The list of changes made to the host, kept on disk so that they can be undone after a crash.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Change, Netlink, RunDir, files};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// Device numbers mean something only in this boot and this namespace.
    boot_id: String,
    netns: u64,
    changes: Vec<Change>,
}

#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    saved: Saved,
}

impl Journal {
    /// Takes over what an earlier run left in the folder.
    pub fn open(run_dir: &RunDir, netlink: &mut Netlink) -> Result<Self> {
        let path = run_dir.journal();
        let boot_id = super::boot_id()?;
        let here = Saved { version: VERSION, boot_id, netns: super::netns_id()?, changes: vec![] };
        let earlier = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { path, saved: here });
            }
            read => read.map_err(Into::into).and_then(|bytes| parse(&bytes)),
        };
        let earlier = earlier.with_context(|| {
            let remedy = "remove it and run `viplane detach --iface DEVICE`";
            format!("cannot read {} ({remedy})", path.display())
        })?;

        let same_place = (&earlier.boot_id, earlier.netns) == (&here.boot_id, here.netns);
        let mut journal = Self { path, saved: Saved { changes: earlier.changes, ..here } };
        if !same_place {
            journal.saved.changes.retain(Change::is_on_disk);
            journal.undo(netlink, |_| true)?;
        }
        Ok(journal)
    }

    /// The folders that it lists, read without disturbing a daemon that is running.
    pub fn pin_folders(run_dir: &RunDir) -> Result<Vec<PathBuf>> {
        let path = run_dir.journal();
        let read =
            || files::unless_missing(fs::read(&path))?.map(|bytes| parse(&bytes)).transpose();
        let saved = read().with_context(|| format!("cannot read {}", path.display()))?;
        let folder =
            |change| if let Change::Pins { path, .. } = change { Some(path) } else { None };
        Ok(saved.into_iter().flat_map(|saved| saved.changes).filter_map(folder).collect())
    }

    /// The devices that it lists changes to.
    pub fn ifindexes(&self) -> BTreeSet<u32> {
        self.saved.changes.iter().filter_map(Change::ifindex).collect()
    }

    /// Call this before making the change.
    pub fn record(&mut self, change: Change) -> Result<()> {
        if !self.saved.changes.contains(&change) {
            self.saved.changes.push(change);
            self.save().inspect_err(|_| drop(self.saved.changes.pop()))?;
        }
        Ok(())
    }

    /// Goes on past a change that cannot be undone, which stays in the journal for another try.
    pub fn undo(&mut self, netlink: &mut Netlink, chosen: impl Fn(&Change) -> bool) -> Result<()> {
        let mut first_error = None;
        self.saved.changes.sort_by_key(Change::undo_rank);
        self.saved.changes.retain(|change| {
            let result = chosen(change).then(|| change.undo(netlink));
            result.is_none_or(|result| {
                result.map_err(|error| first_error.get_or_insert(error)).is_err()
            })
        });
        let saved = self.save();
        first_error.map_or(saved, Err)
    }

    /// It needs no fsync: a power cut undoes the changes too.
    fn save(&self) -> Result<()> {
        if self.saved.changes.is_empty() {
            return files::remove(&self.path);
        }
        files::replace(&self.path, &serde_json::to_vec_pretty(&self.saved)?)
    }
}

fn parse(bytes: &[u8]) -> Result<Saved> {
    files::parse_versioned(bytes, VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_journal_opens_whole() {
        let saved = parse(include_bytes!("../../tests/data/journal-v1.json")).unwrap();
        let ifindex = 2;
        let expected = [
            Change::Mount { path: "/run/viplane/bpf".into() },
            Change::Pins { ifindex, path: "/run/viplane/bpf/viplane-4026531840-2".into() },
            Change::ZeroQueueLength { ifindex },
            Change::RootQdisc { ifindex },
            Change::Clsact { ifindex },
            Change::Filters { ifindex },
        ];
        assert_eq!(saved.changes, expected);
    }

    #[test]
    fn a_newer_journal_is_refused_by_its_version() {
        let error = parse(br#"{"version": 9, "changes": {}}"#).unwrap_err();
        assert!(error.to_string().contains("version 9"));
    }
}
