//! Where the kernel keeps a setting.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::host::netlink::{attribute, nested, word};
use crate::host::qdisc::{self, Handle, Node, Qdisc};
use crate::host::{Netlink, ROOT_HANDLE, files};

const SYSCTLS: &str = "/proc/sys";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    File(PathBuf),
    /// On all of a device's queues.
    Fq {
        ifindex: u32,
        option: u16,
    },
}

impl Place {
    pub fn sysctl(name: &str) -> Self {
        Self::File(Path::new(SYSCTLS).join(name.replace('.', "/")))
    }

    pub fn is_sysctl(&self) -> bool {
        matches!(self, Self::File(path) if path.starts_with(SYSCTLS))
    }

    pub fn is_per_namespace(&self) -> bool {
        match self {
            Self::File(path) => path.starts_with(Path::new(SYSCTLS).join("net")),
            Self::Fq { .. } => true,
        }
    }

    /// A file's value, or that of each queue. It has none once it is gone.
    pub fn values(&self) -> Result<Vec<String>> {
        match *self {
            Self::File(ref path) => {
                let text = files::unless_missing(fs::read_to_string(path))
                    .with_context(|| format!("cannot read {}", path.display()))?;
                let spaced = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
                Ok(text.map(spaced).into_iter().collect())
            }
            Self::Fq { ifindex, option } => {
                let value = |fq: &Node| Some(word(attribute(&fq.options, option)?, 0)?.to_string());
                Ok(our_fqs(&mut Netlink::open()?, ifindex)?.iter().filter_map(value).collect())
            }
        }
    }

    pub fn write(&self, value: &str) -> Result<()> {
        match *self {
            Self::File(ref path) => Ok(open_to_write(path)?
                .write_all(value.as_bytes())
                .with_context(|| format!("cannot write {value:?} to {}", path.display()))?),
            Self::Fq { ifindex, option } => {
                let (mut netlink, value) = (Netlink::open()?, value.parse::<u32>()?.to_ne_bytes());
                our_fqs(&mut netlink, ifindex)?.iter().try_for_each(|fq| {
                    let change = Qdisc { kind: "fq", options: Some(nested([(option, &value)])) };
                    change.adjust(&mut netlink, ifindex, fq)
                })
            }
        }
    }
}

pub(super) fn open_to_write(path: &Path) -> Result<File> {
    File::options()
        .write(true)
        .open(path)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// An fq that viplane shares with another program is that program's.
fn our_fqs(netlink: &mut Netlink, ifindex: u32) -> Result<Vec<Node>> {
    let is_ours = |qdisc: &Node| match qdisc.parent {
        Handle::ROOT => qdisc.handle == ROOT_HANDLE,
        parent => parent.major == ROOT_HANDLE.major,
    };
    let all = qdisc::list(netlink, ifindex)?.into_iter();
    Ok(all.filter(|qdisc| qdisc.kind == "fq" && is_ours(qdisc)).collect())
}
