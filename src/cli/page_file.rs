//! Where a report goes. It is checked before the work, and replaces an old page only when whole.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::report::page::{self, Recording};

pub struct PageFile {
    path: PathBuf,
    /// A device, a pipe or a link, which must not be replaced.
    in_place: Option<File>,
}

impl PageFile {
    pub fn prepare(path: &Path) -> Result<Self> {
        if !path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Self::replacing(path);
        }
        let file = File::options().write(true).open(path).with_context(|| unwritable(path))?;
        Ok(Self { path: path.into(), in_place: Some(file) })
    }

    /// For a name that the caller did not choose, where someone else may have put a link.
    pub fn replacing(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "{}: it is a folder", unwritable(path));
        // The draft is not kept, or a kill would leave it behind.
        draft_beside(path).with_context(|| unwritable(path))?;
        Ok(Self { path: path.into(), in_place: None })
    }

    pub fn write(self, recording: &Recording) -> Result<()> {
        self.write_text(&page::render(recording)?)
    }

    pub fn write_text(self, page: &str) -> Result<()> {
        match self.in_place {
            Some(mut file) => {
                // Only a file behind a link has a length.
                let _ = file.set_len(0);
                file.write_all(page.as_bytes())
            }
            None => draft_beside(&self.path).and_then(|mut draft| {
                draft.as_file_mut().write_all(page.as_bytes())?;
                Ok(draft.persist(&self.path).map(drop)?)
            }),
        }
        .with_context(|| unwritable(&self.path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    // Unlike tempfile_in, this leaves the draft's name out of an error.
    tempfile::Builder::new().make_in(folder.unwrap_or(Path::new(".")), |at| File::create_new(at))
}
