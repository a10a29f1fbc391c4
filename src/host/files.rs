//! Files that a crash must not leave half written.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Renamed into place, so a crash leaves the old content or the new. The caller is the only writer.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    written
        .inspect_err(|_| drop(fs::remove_file(draft)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Also if it is not there.
pub fn remove(path: &Path) -> Result<()> {
    unless_missing(fs::remove_file(path))
        .map(drop)
        .with_context(|| format!("cannot remove {}", path.display()))
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// JSON with a `version`, which is checked before the rest is read.
pub fn parse_versioned<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(bytes)?;
    ensure!(version == known, "it has version {version}, and this viplane reads {known}");
    Ok(serde_json::from_slice(bytes)?)
}
