//! The folder that a review is written to. All four files are always there, even with no change.

use std::fmt::Write as _;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::{Review, Scope, page};

pub const CONFIG_FILE: &str = "90-tuned.toml";
pub const SYSCTL_FILE: &str = "90-viplane-tuned.conf";
pub const PAGE_FILE: &str = "report.html";
pub const JSON_FILE: &str = "report.json";
const FILES: [&str; 4] = [CONFIG_FILE, SYSCTL_FILE, PAGE_FILE, JSON_FILE];

pub struct Folder(PathBuf);

impl Folder {
    /// Before the work, so that a folder which cannot be written costs none.
    pub fn prepare(path: &Path) -> Result<Self> {
        let folder = Self(path.into());
        fs::create_dir_all(path)
            .and_then(|()| folder.draft(""))
            .with_context(|| format!("cannot write in the folder {}", path.display()))?;
        for file in FILES.map(|name| path.join(name)) {
            ensure!(!file.is_dir(), "cannot write {}: it is a folder", file.display());
        }
        Ok(folder)
    }

    /// An earlier review is replaced only once all of this one is on the disk.
    pub fn write(&self, review: &Review) -> Result<()> {
        let contents = [
            settings(review, Scope::Tuning, "/etc/viplane/viplane.toml.d/", "[tuning]\n")?,
            settings(review, Scope::Sysctl, "/etc/sysctl.d/", "")?,
            page::render(review)?,
            serde_json::to_string_pretty(review)? + "\n",
        ];
        let write = || -> std::io::Result<()> {
            let drafts: Vec<_> =
                contents.iter().map(|text| self.draft(text)).collect::<Result<_, _>>()?;
            for (draft, name) in drafts.into_iter().zip(FILES) {
                draft.persist(self.0.join(name))?;
            }
            Ok(())
        };
        write().with_context(|| format!("cannot write the result in {}", self.0.display()))
    }

    fn draft(&self, text: &str) -> std::io::Result<NamedTempFile> {
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.0)?;
        draft.write_all(text.as_bytes()).map(|()| draft)
    }
}

fn settings(review: &Review, scope: Scope, place: &str, head: &str) -> Result<String> {
    let mut text = format!("# From `viplane tune`, for {place}. {PAGE_FILE} has the evidence.\n");
    let mut changes = review.changes().filter(|change| change.scope == scope).peekable();
    text += if changes.peek().is_some() { head } else { "# Nothing is to be changed here.\n" };
    for change in changes {
        let [setting, old, _, gain] = change.cells();
        let gain = change.gain.map(|_| format!(" Gain: {gain}.")).unwrap_or_default();
        let new = change.new.as_deref().unwrap_or_default();
        writeln!(text, "# It was {old}.{gain}\n{setting} = {new}")?;
    }
    Ok(text)
}
