//! The folder that holds one daemon's sockets, journal, live rules and jobs.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub struct RunDir {
    path: PathBuf,
    folder: File,
}

impl RunDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { folder: File::open(path)?, path: path.canonicalize()? })
    }

    /// Creates the folder, and holds it against other processes until dropped.
    pub fn claim(path: &Path) -> Result<Self> {
        let shown = path.display();
        let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
        let run_dir = created
            .and_then(|()| Self::open(path))
            .with_context(|| format!("cannot create the run directory {shown}"))?;
        match run_dir.folder.try_lock() {
            Ok(()) => Ok(run_dir),
            Err(TryLockError::WouldBlock) => {
                bail!("a running viplane uses {shown}: stop it first, or give another --run-dir")
            }
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {shown}")),
        }
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.json")
    }

    pub fn live_rules(&self) -> PathBuf {
        self.path.join("rules.json")
    }

    pub fn jobs(&self) -> PathBuf {
        self.path.join("jobs.json")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bpffs(&self) -> PathBuf {
        self.path.join("bpf")
    }

    pub fn socket(&self) -> PathBuf {
        self.short("control.sock")
    }

    pub fn hint_socket(&self) -> PathBuf {
        self.short("hints.sock")
    }

    /// By way of the descriptor, because a socket's path may be only 107 bytes long.
    fn short(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }
}
