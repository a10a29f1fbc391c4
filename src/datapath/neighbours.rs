//! The programs on a device that are not this run's. Opening one by its id needs CAP_SYS_ADMIN.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use libbpf_rs::query::LinkInfoIter;

use super::sys;
use crate::host::qdisc::{self, CLSACT_EGRESS, CLSACT_INGRESS};
use crate::host::{Device, FILTER_HANDLE, Netlink};
use crate::policy::Direction;

const OUR_PREFIX: &str = "viplane_";

fn linked(device: &Device) -> impl Iterator<Item = (&'static str, u32)> {
    let chain = |way| sys::tcx_programs(device.index, way).unwrap_or_default().into_iter();
    let xdp = device.xdp_program.map(|id| ("xdp", id));
    let egress = chain(Direction::Egress).map(|id| ("tcx egress", id));
    egress.chain(chain(Direction::Ingress).map(|id| ("tcx ingress", id))).chain(xdp)
}

fn name(id: u32) -> Option<String> {
    Some(sys::program_info(sys::open_program(id).ok()?.as_fd()).ok()?.name)
}

/// Each as its hook and its name.
pub fn foreign_programs(netlink: &mut Netlink, device: &Device) -> Result<Vec<String>> {
    let named =
        linked(device).map(|(hook, id)| (hook, name(id).unwrap_or(format!("program {id}"))));
    let foreign = named.filter(|(_, name)| !name.starts_with(OUR_PREFIX));
    let mut all: Vec<String> = foreign.map(|(hook, name)| format!("{name} at {hook}")).collect();
    for (hook, side) in [(CLSACT_EGRESS, "egress"), (CLSACT_INGRESS, "ingress")] {
        let filters = qdisc::filters(netlink, device.index, hook)?.into_iter();
        let foreign = filters.filter(|filter| ![0.into(), FILTER_HANDLE].contains(&filter.handle));
        all.extend(foreign.map(|filter| format!("a {} filter at {side}", filter.kind)));
    }
    all.dedup();
    Ok(all)
}

/// Detaches what an earlier run pinned where we cannot see it, as in another run directory.
/// The caller holds the device's lock, so that run is dead. `keep` are the ids of our own.
pub fn detach_copies(device: &Device, keep: &[u32]) -> Result<()> {
    let is_copy =
        |id: &u32| !keep.contains(id) && name(*id).is_some_and(|name| name.starts_with(OUR_PREFIX));
    let copies: Vec<u32> = linked(device).map(|(_, id)| id).filter(is_copy).collect();
    let links = (!copies.is_empty()).then(LinkInfoIter::default).into_iter().flatten();
    for link in links.filter(|link| copies.contains(&link.prog_id)) {
        // It may have been on its way out already.
        if let Ok(link) = sys::open_link(link.id) {
            sys::detach_link(link.as_fd()).context("cannot detach an earlier run's program")?;
        }
    }
    Ok(())
}
