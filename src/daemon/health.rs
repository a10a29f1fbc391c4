//! Checks that a device's qdiscs and programs are in place and see its packets, and repairs them.
//!
//! What is merely missing is put back. What someone has put in its place is left, and reported.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::managed::Managed;
use super::output::Output;
use crate::datapath::{Installer, Qdiscs, ShaperKind, neighbours};
use crate::host::qdisc::{self, Handle};
use crate::host::{Device, Netlink};
use crate::policy::{Direction, PerDirection};
use crate::report::{Event, Warning};

/// More repairs than this in that time mean that another program wants it otherwise.
const MOST_REPAIRS: usize = 3;
const REPAIR_MEMORY: Duration = Duration::from_secs(600);
/// Less in a check's time is too little to judge by.
const TELLING_BYTES: u64 = 100_000;
/// The two counts are not taken at one moment, so one check can mislead.
const CHECKS_TO_BE_SURE: u32 = 2;

#[derive(Default)]
pub struct Health {
    pub is_broken: bool,
    pub is_shadowed: bool,
    pub qdisc_dropped: u64,
    last_drops: Option<u64>,
    repairs: Vec<Instant>,
    has_given_way: bool,
    /// The driver's bytes and ours, at the last check.
    counted: Option<PerDirection<(u64, u64)>>,
    unseen_checks: u32,
}

impl Health {
    pub fn allow_repairs_again(&mut self) {
        (self.repairs, self.has_given_way) = (Vec::new(), false);
    }

    fn may_repair(&mut self) -> bool {
        self.repairs.retain(|at| at.elapsed() < REPAIR_MEMORY);
        self.has_given_way |= self.repairs.len() >= MOST_REPAIRS;
        self.repairs.extend((!self.has_given_way).then(Instant::now));
        !self.has_given_way
    }
}

enum Fault {
    QdiscMissing,
    QdiscReplaced(String),
    ProgramsMissing,
}

pub fn check(managed: &mut Managed, installer: &mut Installer, output: &Output) -> Result<()> {
    let iface = managed.port.info.iface.clone();
    let mut fault = find_fault(managed, &mut installer.netlink)?;
    if let Some(found) = &fault {
        let repairs = !matches!(found, Fault::QdiscReplaced(_)) && managed.health.may_repair();
        if !std::mem::replace(&mut managed.health.is_broken, true) {
            output.warn(Warning::ShapingLost, Some(&iface), describe(&iface, found, repairs));
        }
        if repairs {
            let fallback = managed.fallback();
            managed.port.install_shaper(
                &mut installer.netlink,
                &mut installer.journal,
                &fallback,
            )?;
            managed.port.attach_again(installer)?;
            fault = find_fault(managed, &mut installer.netlink)?;
        }
    }
    if fault.is_some() {
        managed.health.counted = None;
    } else if std::mem::take(&mut managed.health.is_broken) {
        output.emit(Event::ShapingRestored { iface });
    } else {
        look_for_shadow(managed, &mut installer.netlink, output)?;
    }
    Ok(())
}

fn describe(iface: &str, fault: &Fault, repairs: bool) -> String {
    let what = match fault {
        Fault::QdiscReplaced(by) => {
            return format!(
                "{iface} is no longer shaped: someone has set up {by} there, which stays"
            );
        }
        Fault::QdiscMissing => "a qdisc of viplane's was removed",
        Fault::ProgramsMissing => "viplane's programs were detached",
    };
    let next = if repairs {
        "repairing that"
    } else {
        "that keeps happening, so it stays so until a reload"
    };
    format!("{iface} is no longer shaped: {what}; {next}")
}

fn find_fault(managed: &mut Managed, netlink: &mut Netlink) -> Result<Option<Fault>> {
    let (port, health) = (&mut managed.port, &mut managed.health);
    let qdiscs = qdisc::list(netlink, port.info.ifindex)?;
    let whose = Qdiscs::judge(&qdiscs, port.device());
    if port.info.shaper == ShaperKind::Edt {
        port.info.shares_fq = whose == Qdiscs::SharedFq;
        let root = qdiscs.iter().find(|qdisc| qdisc.parent == Handle::ROOT);
        let drops = root.map_or(0, |root| root.stats.drops);
        health.qdisc_dropped +=
            drops.saturating_sub(health.last_drops.replace(drops).unwrap_or(drops));
    }
    Ok(match (whose, port.info.shaper) {
        (Qdiscs::Default, ShaperKind::Edt | ShaperKind::Htb) => Some(Fault::QdiscMissing),
        (Qdiscs::Foreign(by), ShaperKind::Edt | ShaperKind::Htb) => Some(Fault::QdiscReplaced(by)),
        (Qdiscs::SharedFq, ShaperKind::Htb) => Some(Fault::QdiscReplaced("fq".into())),
        _ => (!port.are_programs_attached(netlink)?).then_some(Fault::ProgramsMissing),
    })
}

/// A program ahead of ours may end the chain. Only the counts can tell whether it does.
fn look_for_shadow(managed: &mut Managed, netlink: &mut Netlink, output: &Output) -> Result<()> {
    let (port, health) = (&managed.port, &mut managed.health);
    let (device @ &Device { sent_bytes, received_bytes, mtu, .. }, totals) =
        (port.device(), port.totals());
    let in_no_lane = (totals.counters.not_ip + totals.counters.malformed) * u64::from(mtu);
    let counted = PerDirection::from_fn(|way| {
        let ours = totals.lanes[way].values().map(|lane| lane.bytes).sum::<u64>() + in_no_lane;
        (if way == Direction::Egress { sent_bytes } else { received_bytes }, ours)
    });
    let Some(before) = health.counted.replace(counted) else { return Ok(()) };
    let new = Direction::ALL.map(|way| {
        (counted[way].0.saturating_sub(before[way].0), counted[way].1.saturating_sub(before[way].1))
    });
    if new.iter().all(|&(all, _)| all < TELLING_BYTES) {
        return Ok(());
    }
    let is_unseen = new.iter().any(|&(all, ours)| all >= TELLING_BYTES && ours < all / 10);
    health.unseen_checks = if is_unseen { health.unseen_checks + 1 } else { 0 };
    health.is_shadowed = health.unseen_checks >= CHECKS_TO_BE_SURE;
    if health.unseen_checks == CHECKS_TO_BE_SURE {
        let others = neighbours::foreign_programs(netlink, device)?.join(", ");
        let message = format!(
            "{}'s packets do not reach viplane: a program ahead of it ends the chain. Others there: {others}",
            device.name
        );
        output.warn(Warning::Shadowed, Some(&device.name), message);
    }
    Ok(())
}
