//! Where a report goes. It is opened before the work, and replaces an old page only when whole.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::report::page::{self, Recording};

pub enum PageFile {
    Draft(NamedTempFile, PathBuf),
    /// A device, a pipe or a link, which must not be replaced.
    InPlace(File),
}

impl PageFile {
    pub fn prepare(path: &Path) -> Result<Self> {
        let opened = if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            File::options().write(true).open(path).map(Self::InPlace)
        } else {
            let folder = path.parent().filter(|folder| *folder != Path::new(""));
            let draft = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder.unwrap_or(Path::new(".")));
            draft.map(|draft| Self::Draft(draft, path.into()))
        };
        opened.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(self, recording: &Recording) -> Result<()> {
        self.write_text(&page::render(recording)?)
    }

    pub fn write_text(self, page: &str) -> Result<()> {
        match self {
            Self::InPlace(mut file) => {
                // Only a file behind a link has a length.
                let _ = file.set_len(0);
                file.write_all(page.as_bytes())
            }
            Self::Draft(mut draft, path) => {
                draft.write_all(page.as_bytes()).and_then(|()| Ok(draft.persist(path).map(drop)?))
            }
        }
        .context("cannot write the page")
    }
}
