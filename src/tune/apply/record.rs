//! What `--apply` has installed, and what was there before. It outlasts a reboot, as the files do.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::tune::kernel::Alterations;

const VERSION: u32 = 1;
const FILE: &str = "tuned.json";
const USUAL_MODE: u32 = 0o644;

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The latest is last.
    pub applied: Vec<Application>,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    /// False while it is being made or undone. One that is found so is undone.
    pub is_whole: bool,
    pub files: Vec<Replacement>,
    pub kernel: Alterations,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Replacement {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: String,
    mode: u32,
    /// Those that had to be made for it, the innermost first.
    folders: Vec<PathBuf>,
}

impl Record {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        if !path.exists() {
            return Ok(Self { version: VERSION, applied: Vec::new() });
        }
        let read = || files::parse_versioned(&fs::read(&path)?, VERSION);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        let path = state_dir.join(FILE);
        if self.applied.is_empty() {
            return files::remove(&path);
        }
        write_for_good(&path, &serde_json::to_string_pretty(self)?, 0o600)
    }

    pub fn is_torn(&self) -> bool {
        self.applied.last().is_some_and(|latest| !latest.is_whole)
    }
}

impl Replacement {
    /// `new` is given what is there now. Nothing is changed yet.
    pub fn plan(path: &Path, new: impl FnOnce(Option<&str>) -> Result<String>) -> Result<Self> {
        let path = path::absolute(path)?;
        let found = path.symlink_metadata().ok();
        ensure!(
            found.as_ref().is_none_or(fs::Metadata::is_file),
            "{} is a link or a folder, which could not be put back: move it away",
            path.display()
        );
        let old = content(&path)?;
        Ok(Self {
            new: new(old.as_deref())
                .with_context(|| format!("cannot add to {}", path.display()))?,
            old,
            mode: found.map_or(USUAL_MODE, |found| found.permissions().mode() & 0o7777),
            folders: path
                .ancestors()
                .skip(1)
                .take_while(|up| !up.exists())
                .map(Into::into)
                .collect(),
            path,
        })
    }

    pub fn make(&self) -> Result<()> {
        write_for_good(&self.path, &self.new, self.mode)
    }

    pub fn was_edited(&self) -> Result<bool> {
        Ok(content(&self.path)?.is_some_and(|now| now != self.new && Some(now) != self.old))
    }

    /// What someone has edited since then stays.
    pub fn undo(&self) -> Result<()> {
        if self.was_edited()? {
            return Ok(());
        }
        match &self.old {
            _ if content(&self.path)? == self.old => {}
            Some(old) => write_for_good(&self.path, old, self.mode)?,
            None => files::remove(&self.path)?,
        }
        // One that has other files by now is needed.
        self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        Ok(())
    }
}

pub fn content(path: &Path) -> Result<Option<String>> {
    files::unless_missing(fs::read_to_string(path))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Whole and on the disk, or not at all. The draft's name is one that no reader of drop-ins takes.
fn write_for_good(path: &Path, text: &str, mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_record_opens_whole() {
        let bytes = include_bytes!("../../../tests/data/tuned-v1.json");
        let record: Record = files::parse_versioned(bytes, VERSION).unwrap();
        let expected: serde_json::Value = serde_json::from_slice(bytes).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), expected);
    }
}
