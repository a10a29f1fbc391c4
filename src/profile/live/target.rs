//! What is profiled.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use procfs::ProcError;
use procfs::process::Process;

use crate::failure::Kind;
use crate::host::cgroup;

pub enum Target {
    /// With its threads and descendants.
    Process { pid: u32, name: String },
    /// With the cgroups below it.
    Cgroup { id: u64, path: PathBuf },
    /// A program and its arguments.
    Command(Vec<OsString>),
}

impl Target {
    /// A thread's id stands for its process.
    pub fn process(pid: i32) -> Result<Self> {
        match Process::new(pid).and_then(|process| process.status()) {
            Ok(status) => Ok(Self::Process { pid: status.tgid as u32, name: status.name }),
            Err(ProcError::NotFound(_)) => bail!("there is no process {pid}"),
            Err(error) => Err(error).context(format!("cannot read about process {pid}")),
        }
    }

    /// A folder, or a path as /proc/PID/cgroup gives it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        let below_mount = || {
            let mounts = procfs::mounts().ok()?;
            let mount = mounts.iter().find(|mount| mount.fs_vfstype == "cgroup2")?;
            cgroup::open(&Path::new(&mount.fs_file).join(path.strip_prefix("/").unwrap_or(path)))
                .ok()
        };
        let folder = cgroup::open(path).or_else(|error| below_mount().ok_or(error))?;
        Ok(Self::Cgroup { id: folder.metadata()?.ino(), path: path.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { pid, name } => write!(f, "{name} ({pid})"),
            Self::Cgroup { path, .. } => write!(f, "cgroup {}", path.display()),
            // Its arguments may hold secrets, and a profile gets passed around.
            Self::Command(words) => words[0].display().fmt(f),
        }
    }
}

/// The programs give ids as this process sees them, and those are then looked up in /proc.
pub fn check_proc_is_ours() -> Result<()> {
    let own = fs::read_link("/proc/self").ok();
    if own.is_some_and(|own| own == Path::new(&std::process::id().to_string())) {
        return Ok(());
    }
    Err(Kind::Unavailable.error("/proc is not that of this pid namespace: mount it anew"))
}
