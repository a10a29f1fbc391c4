//! The changes that viplane makes to a host, and how each is undone.
//!
//! A change is recorded before it is made, so undoing one that never happened must do nothing.
//! Each undo first checks that what it would remove is ours.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, umount2};
use serde::{Deserialize, Serialize};

use super::files::unless_missing;
use super::qdisc::{self, CLSACT_EGRESS, CLSACT_HANDLE, CLSACT_INGRESS, Handle};
use super::{Device, Netlink, bpffs};

/// "vi". These mark a qdisc or filter as ours, also for a later run that has no journal.
pub const ROOT_HANDLE: Handle = Handle { major: 0x7669, minor: 0 };
pub const FILTER_HANDLE: Handle = Handle { major: 0, minor: 0x7669 };
pub const FILTER_PRIORITY: u16 = 1;

/// Deleting a qdisc discards its packets, so it gets this long to send them.
const DRAIN_TIME: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    Mount {
        path: PathBuf,
    },
    /// The kernel gives a device with a queue length of zero a longer one along with a qdisc.
    ZeroQueueLength {
        ifindex: u32,
    },
    RootQdisc {
        ifindex: u32,
    },
    Clsact {
        ifindex: u32,
    },
    Filters {
        ifindex: u32,
    },
    Pins {
        ifindex: u32,
        path: PathBuf,
    },
}

impl Change {
    pub fn ifindex(&self) -> Option<u32> {
        match *self {
            Self::Mount { .. } => None,
            Self::ZeroQueueLength { ifindex }
            | Self::RootQdisc { ifindex }
            | Self::Clsact { ifindex }
            | Self::Filters { ifindex }
            | Self::Pins { ifindex, .. } => Some(ifindex),
        }
    }

    /// Programs go before the qdiscs that they feed, and the mount after the pins on it.
    pub(super) fn undo_rank(&self) -> u8 {
        match self {
            Self::Pins { .. } | Self::Filters { .. } => 0,
            Self::RootQdisc { .. } | Self::Clsact { .. } => 1,
            Self::ZeroQueueLength { .. } | Self::Mount { .. } => 2,
        }
    }

    /// Whether it can be undone from outside the network namespace that it was made in.
    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self, Self::Mount { .. } | Self::Pins { .. })
    }

    pub(super) fn undo(&self, netlink: &mut Netlink) -> Result<()> {
        let devices = Device::all(netlink)?;
        let exists = devices.iter().any(|device| Some(device.index) == self.ifindex());
        match *self {
            Self::Mount { ref path } => unmount(path),
            Self::Pins { ref path, .. } => unpin(path),
            _ if !exists => Ok(()),
            Self::ZeroQueueLength { ifindex } => Device::set_tx_queue_len(netlink, ifindex, 0),
            Self::RootQdisc { ifindex } => remove_root(netlink, ifindex),
            Self::Clsact { ifindex } => remove_unused_clsact(netlink, ifindex),
            Self::Filters { ifindex } => remove_filters(netlink, ifindex),
        }
    }
}

fn unmount(path: &Path) -> Result<()> {
    if bpffs::is_mounted(path) {
        umount2(path, MntFlags::MNT_DETACH)
            .with_context(|| format!("cannot unmount {}", path.display()))?;
    }
    unless_missing(fs::remove_dir(path))
        .map(drop)
        .with_context(|| format!("cannot remove {}", path.display()))
}

fn unpin(folder: &Path) -> Result<()> {
    if !bpffs::is_mounted(folder) {
        return Ok(());
    }
    // An unpinned link lingers for a moment, so each is detached first. One whose device has
    // gone refuses, and needs nothing.
    for pin in fs::read_dir(folder.join("links")).into_iter().flatten().flatten() {
        let _ = libbpf_rs::Link::open(pin.path()).and_then(|link| link.detach());
    }
    unless_missing(fs::remove_dir_all(folder))
        .map(drop)
        .with_context(|| format!("cannot remove {}", folder.display()))
}

fn remove_root(netlink: &mut Netlink, device: u32) -> Result<()> {
    let deadline = Instant::now() + DRAIN_TIME;
    while let Some(root) = qdisc::root(netlink, device)?.filter(|root| root.handle == ROOT_HANDLE) {
        if root.stats.backlog_bytes == 0 || Instant::now() > deadline {
            return qdisc::delete(netlink, device, Handle::ROOT, ROOT_HANDLE);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn remove_filters(netlink: &mut Netlink, device: u32) -> Result<()> {
    for hook in [CLSACT_EGRESS, CLSACT_INGRESS] {
        let filters = qdisc::filters(netlink, device, hook)?;
        if filters.iter().any(|filter| filter.kind == "bpf" && filter.handle == FILTER_HANDLE) {
            qdisc::delete_bpf_filter(netlink, device, hook, FILTER_PRIORITY, FILTER_HANDLE)?;
        }
    }
    Ok(())
}

/// Another program may have put its filters in our clsact since.
fn remove_unused_clsact(netlink: &mut Netlink, device: u32) -> Result<()> {
    let unused = qdisc::hook_qdisc(netlink, device)?.is_some_and(|qdisc| qdisc.kind == "clsact")
        && qdisc::filters(netlink, device, CLSACT_EGRESS)?.is_empty()
        && qdisc::filters(netlink, device, CLSACT_INGRESS)?.is_empty();
    if unused {
        qdisc::delete(netlink, device, Handle::CLSACT, CLSACT_HANDLE)?;
    }
    Ok(())
}
