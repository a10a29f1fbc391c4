//! Chooses a device's shaper.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::failure::Kind;
use crate::host::{Device, Netlink, ROOT_HANDLE, qdisc};
use crate::policy::{Rate, ShaperChoice};

/// Above this, HTB's one lock for all queues costs more than contention does.
const MOST_FOR_UNASKED_HTB: Rate = Rate::mbit(25_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShaperKind {
    /// Observing only.
    None,
    Edt,
    Htb,
}

impl fmt::Display for ShaperKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Edt => "edt",
            Self::Htb => "htb",
        })
    }
}

/// The kernel's own default has handle 0, and comes back by itself when ours is deleted.
pub fn refuse_foreign_qdisc(netlink: &mut Netlink, device: &Device) -> Result<()> {
    match qdisc::root(netlink, device.index)? {
        Some(root) if root.handle.major != 0 && root.handle != ROOT_HANDLE => bail!(
            "{} has a root qdisc that someone set up ({} {:x}:), and viplane could not put it back: \
             pass --replace-qdisc to discard it",
            device.name,
            root.kind,
            root.handle.major,
        ),
        _ => Ok(()),
    }
}

pub fn choose(
    choice: ShaperChoice,
    has_fq: bool,
    device: &Device,
    link_rate: Option<Rate>,
) -> Result<ShaperKind> {
    let name = &device.name;
    let too_fast =
        || link_rate > Some(MOST_FOR_UNASKED_HTB) && device.tx_queues > 1 && device.is_physical();
    match choice {
        ShaperChoice::Htb => Ok(ShaperKind::Htb),
        _ if has_fq => Ok(ShaperKind::Edt),
        ShaperChoice::Edt => Err(Kind::Unavailable.error(
            "the edt shaper needs the fq qdisc, which this kernel lacks: install sch_fq, or use --shaper htb",
        )),
        ShaperChoice::Auto if too_fast() => Err(Kind::Unavailable.error(format!(
            "this kernel lacks the fq qdisc, and htb would put all of {name}'s queues behind one lock: \
             install sch_fq, or ask for it with --shaper htb"
        ))),
        ShaperChoice::Auto => Ok(ShaperKind::Htb),
    }
}
