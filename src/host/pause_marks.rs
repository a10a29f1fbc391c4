//! The files that say that shaping is paused, for a daemon that starts later.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files;

const NAME: &str = "paused";

#[derive(Clone)]
pub struct PauseMarks {
    until_reboot: PathBuf,
    lasting: PathBuf,
}

impl PauseMarks {
    pub fn new(run_dir: &Path, state_dir: &Path) -> Self {
        Self { until_reboot: run_dir.join(NAME), lasting: state_dir.join(NAME) }
    }

    pub fn exist(&self) -> bool {
        self.until_reboot.exists() || self.lasting.exists()
    }

    pub fn set(&self, outlasts_reboot: bool) -> Result<()> {
        let mark = if outlasts_reboot { &self.lasting } else { &self.until_reboot };
        let folder = mark.parent().context("a mark has a folder")?;
        let write = || {
            fs::create_dir_all(folder)?;
            File::create(mark)?.sync_all().and_then(|()| File::open(folder)?.sync_all())
        };
        write().with_context(|| format!("cannot write {}", mark.display()))
    }

    pub fn clear(&self) -> Result<()> {
        files::remove(&self.lasting).and_then(|()| files::remove(&self.until_reboot))
    }
}
