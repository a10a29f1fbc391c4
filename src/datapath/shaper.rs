//! Chooses a device's shaper, and judges the qdiscs that are there.

use std::fmt;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::Kind;
use crate::host::qdisc::{Handle, Node, Qdisc};
use crate::host::{Device, ROOT_HANDLE};
use crate::policy::{Rate, ShaperChoice};

/// Above this, HTB's one lock for all queues costs more than contention does.
const MOST_FOR_UNASKED_HTB: Rate = Rate::mbit(25_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// Whose a device's qdiscs are.
#[derive(Clone, Debug, PartialEq)]
pub enum Qdiscs {
    Ours,
    /// Ours are missing, or some are. The kernel's own, with handle 0, comes back by itself.
    Default,
    /// Another program's, as a CNI's, with fq on every queue. That honours our stamps too.
    SharedFq,
    /// Someone else set up this one.
    Foreign(String),
}

impl Qdiscs {
    pub fn judge(qdiscs: &[Node], device: &Device) -> Self {
        let Some(root) = qdiscs.iter().find(|qdisc| qdisc.parent == Handle::ROOT) else {
            return Self::Default;
        };
        let is_mq = root.kind == Qdisc::MQ.kind;
        let leaves =
            || qdiscs.iter().filter(|qdisc| is_mq && qdisc.parent.major == root.handle.major);
        let unpaced = || leaves().filter(|leaf| leaf.kind != "fq");
        let foreign =
            |qdisc: &Node| Self::Foreign(format!("{} {:x}:", qdisc.kind, qdisc.handle.major));
        match root.handle {
            Handle { major: 0, .. } => Self::Default,
            ROOT_HANDLE => match unpaced().max_by_key(|leaf| leaf.handle.major) {
                Some(leaf) if leaf.handle.major != 0 => foreign(leaf),
                // A queue whose leaf was deleted has none, and drops everything.
                None if !is_mq || leaves().count() == device.tx_queues as usize => Self::Ours,
                _ => Self::Default,
            },
            _ if root.kind == "fq" || (is_mq && unpaced().next().is_none()) => Self::SharedFq,
            _ => foreign(root),
        }
    }

    /// Fails if shaping would destroy what someone has set up.
    pub fn check(&self, choice: ShaperChoice, device: &Device) -> Result<()> {
        let theirs = match self {
            Self::Foreign(qdisc) => qdisc,
            Self::SharedFq if choice == ShaperChoice::Htb => "fq",
            _ => return Ok(()),
        };
        bail!(
            "{} has a qdisc that someone set up ({theirs}), and viplane could not put it back: \
             pass --replace-qdisc to discard it",
            device.name,
        )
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
