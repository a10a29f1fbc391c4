//! Where pins live.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};

const SYSTEM_MOUNT: &str = "/sys/fs/bpf";

pub fn is_mounted(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == BPF_FS_MAGIC)
}

/// Other mounts of bpffs belong to other programs, which may unmount them.
pub fn system_mount() -> Option<PathBuf> {
    Some(PathBuf::from(SYSTEM_MOUNT))
        .filter(|path| is_mounted(path) && access(path, AccessFlags::W_OK).is_ok())
}

pub fn mount_at(path: &Path) -> Result<()> {
    if is_mounted(path) {
        return Ok(());
    }
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("bpf"), path, Some("bpf"), flags, Some("mode=0700"))
        .with_context(|| format!("cannot mount bpffs at {}", path.display()))
}

/// Named for the device and not the run, so that any later run or `detach` finds the pins.
pub fn device_folder(mount: &Path, device: u32) -> Result<PathBuf> {
    Ok(mount.join(format!("viplane-{}-{device}", super::netns_id()?)))
}
