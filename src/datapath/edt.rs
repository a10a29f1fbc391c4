//! The `edt` shaper's qdiscs: one fq, or one for each queue under mq. The stamps do the rest.

use anyhow::Result;

use crate::host::qdisc::{self, Handle, Qdisc};
use crate::host::{Device, Netlink, ROOT_HANDLE};

/// Makes whatever is missing. What is already there keeps its packets.
pub fn install(netlink: &mut Netlink, device: &Device) -> Result<()> {
    let root = if device.tx_queues > 1 { Qdisc::MQ } else { Qdisc::fq() };
    let is_mq = root.kind == Qdisc::MQ.kind;
    put_root(netlink, device, root)?;
    if !is_mq {
        return Ok(());
    }

    // Also for queues that are not in use yet, so that raising their number leaves none unshaped.
    let present = qdisc::list(netlink, device.index)?;
    for queue in 1..=device.tx_queues as u16 {
        let parent = Handle { minor: queue, ..ROOT_HANDLE };
        let handle = Handle { major: ROOT_HANDLE.major + queue, minor: 0 };
        if !present.iter().any(|leaf| leaf.handle == handle && leaf.kind == "fq") {
            Qdisc::fq().put(netlink, device.index, parent, handle)?;
        }
    }
    Ok(())
}

/// Leaves our own root alone if it is of this kind.
pub fn put_root(netlink: &mut Netlink, device: &Device, root: Qdisc) -> Result<()> {
    match qdisc::root(netlink, device.index)?.filter(|present| present.handle == ROOT_HANDLE) {
        Some(ours) if ours.kind == root.kind => return Ok(()),
        Some(_) => qdisc::delete(netlink, device.index, Handle::ROOT, ROOT_HANDLE)?,
        None => {}
    }
    root.put(netlink, device.index, Handle::ROOT, ROOT_HANDLE)
}
