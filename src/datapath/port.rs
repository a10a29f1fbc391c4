//! A device that viplane manages: its programs and shaper, sampled and steered as one.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attach::Links;
use super::htb::HtbShaper;
use super::sampler::Sampler;
use super::{
    Features, Hook, IngressHook, LoadOptions, Programs, Qdiscs, ShaperKind, Tables, TcHookKind,
    Totals, edt, neighbours, shaper, sys,
};
use crate::control::context::{Detail, Slice, SlicePlan};
use crate::control::{Plan, Sample, Time};
use crate::host::qdisc;
use crate::host::{Change, Device, Journal, Netlink, bpffs, wall_offset_nanos};
use crate::policy::{PerDirection, Rate, ShaperChoice, XdpChoice};

#[derive(Clone, Copy, Debug)]
pub struct PortOptions {
    /// `None` observes.
    pub shaper: Option<ShaperChoice>,
    pub xdp: XdpChoice,
    pub link_rate: Option<Rate>,
    pub replace_qdisc: bool,
    pub negotiates_ecn: bool,
    pub features: Features,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortInfo {
    pub iface: String,
    pub ifindex: u32,
    /// The bond, VLAN or bridge that was asked for, whose traffic this device carries.
    #[serde(default)]
    pub carries: Option<String>,
    pub shaper: ShaperKind,
    /// Whether the fq that releases our stamps is another program's.
    #[serde(default)]
    pub shares_fq: bool,
    pub tc_hook: TcHookKind,
    pub ingress_hook: IngressHook,
    pub ingress_hook_reason: String,
}

/// What making ports needs. Every change to the host goes through the journal.
pub struct Installer {
    pub netlink: Netlink,
    pub journal: Journal,
    /// A mounted bpffs.
    pub pins: Option<PathBuf>,
    /// Made by the first port.
    pub tables: Option<Tables>,
}

/// All that a port is told at one tick.
#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub link: PerDirection<Plan>,
    /// For each path after the link.
    pub uplinks: Vec<PerDirection<Plan>>,
    pub slices: Vec<(Slice, PerDirection<SlicePlan>)>,
}

impl From<&PerDirection<Plan>> for Orders {
    fn from(link: &PerDirection<Plan>) -> Self {
        Self { link: link.clone(), ..Self::default() }
    }
}

pub struct Port {
    pub info: PortInfo,
    device: Device,
    programs: Programs,
    links: Links,
    htb: Option<HtbShaper>,
    in_force: Orders,
    sampler: Sampler,
}

impl Port {
    /// Loads the programs. No packet meets them until `start`.
    pub fn load(installer: &mut Installer, device: Device, options: &PortOptions) -> Result<Self> {
        let Installer { netlink, journal, .. } = installer;
        let ifindex = device.index;
        let shares_fq = options.shaper.is_some()
            && !options.replace_qdisc
            && Qdiscs::judge(&qdisc::list(netlink, ifindex)?, &device) == Qdiscs::SharedFq;
        let shaper = match options.shaper {
            None => ShaperKind::None,
            Some(_) if shares_fq => ShaperKind::Edt,
            Some(choice) => {
                if device.tx_queue_len == 0 {
                    journal.record(Change::ZeroQueueLength { ifindex })?;
                }
                let has_fq = choice != ShaperChoice::Htb && qdisc::kernel_has_fq(netlink, ifindex)?;
                shaper::choose(choice, has_fq, &device, options.link_rate)?
            }
        };

        let pins = installer
            .pins
            .as_ref()
            .map(|mount| bpffs::device_folder(mount, ifindex))
            .transpose()?;
        if let Some(path) = pins.clone() {
            journal.record(Change::Pins { ifindex, path })?;
        }
        let links = Links::new(ifindex, pins.as_deref())?;

        let (ingress_hook, ingress_hook_reason) =
            IngressHook::choose(options.xdp, &device, options.features);
        let load = LoadOptions {
            ifindex,
            shaper,
            has_ethernet: device.has_ethernet,
            with_xdp: ingress_hook != IngressHook::Tc,
            negotiates_ecn: options.negotiates_ecn,
            manual_clock: false,
            pins,
            features: options.features,
        };
        let (programs, tables) = Programs::load(&load, installer.tables.as_ref())?;
        let tables = installer.tables.get_or_insert(tables);
        load.pins.iter().try_for_each(|pins| tables.pin_in(pins))?;

        let info = PortInfo {
            iface: device.name.clone(),
            ifindex,
            carries: device.carries.clone(),
            shaper,
            shares_fq,
            tc_hook: if options.features.tcx { TcHookKind::Tcx } else { TcHookKind::ClsBpf },
            ingress_hook,
            ingress_hook_reason,
        };
        Ok(Self {
            info,
            sampler: Sampler::default(),
            device,
            programs,
            links,
            htb: None,
            in_force: Orders::default(),
        })
    }

    /// Installs the shaper, then the programs. Returns the kernel's error if it refused XDP.
    pub fn start(
        &mut self,
        installer: &mut Installer,
        fallback: &PerDirection<Plan>,
        now: Time,
    ) -> Result<Option<std::io::Error>> {
        let Installer { netlink, journal, .. } = installer;
        neighbours::detach_copies(&self.device, &self.links.adopted_programs())?;
        self.install_shaper(netlink, journal, fallback)?;
        self.programs.schedules.set_fallback(fallback, fallback.egress.link_rate);
        self.apply(netlink, fallback.into(), now)?;
        self.sample(netlink, &[], now)?;

        let refusal = self.links.attach_xdp(&self.programs, self.info.ingress_hook)?.err();
        if let Some(error) = &refusal {
            let wanted = std::mem::replace(&mut self.info.ingress_hook, IngressHook::Tc);
            self.info.ingress_hook_reason = format!("the kernel refused {wanted}: {error}");
        }
        self.links.attach_tc(&self.programs, self.info.tc_hook, netlink, journal)?;
        Ok(refusal)
    }

    /// Makes what is missing of our qdiscs.
    pub fn install_shaper(
        &mut self,
        netlink: &mut Netlink,
        journal: &mut Journal,
        fallback: &PerDirection<Plan>,
    ) -> Result<()> {
        let root = Change::RootQdisc { ifindex: self.device.index };
        if self.info.shaper == ShaperKind::None || self.info.shares_fq {
            // An earlier run may have crashed while shaping.
            return journal.undo(netlink, |change| *change == root);
        }
        journal.record(root)?;
        let installed = match self.info.shaper {
            ShaperKind::None => Ok(()),
            ShaperKind::Edt => edt::install(netlink, &self.device),
            ShaperKind::Htb => {
                HtbShaper::install(netlink, &self.device, fallback).map(|htb| self.htb = Some(htb))
            }
        };
        installed.with_context(|| format!("cannot shape {}", self.device.name))
    }

    pub fn are_programs_attached(&self, netlink: &mut Netlink) -> Result<bool> {
        self.links.is_tc_attached(&self.programs, self.info.tc_hook, netlink)
    }

    pub fn attach_again(&mut self, installer: &mut Installer) -> Result<()> {
        self.links.attach_tc(
            &self.programs,
            self.info.tc_hook,
            &mut installer.netlink,
            &mut installer.journal,
        )
    }

    /// Has the cgroup's connections ask for ECN, until the result is dropped or the process ends.
    pub fn negotiate_ecn(&self, cgroup: &File) -> Result<OwnedFd> {
        let program = self.programs.fd(Hook::Connect)?;
        sys::attach_sock_ops(program, cgroup.as_fd()).context("cannot hook the cgroup")
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn update_device(&mut self, device: Device) {
        (self.info.iface, self.info.carries) = (device.name.clone(), device.carries.clone());
        self.device = device;
    }

    /// As of the last sample.
    pub fn totals(&self) -> &Totals {
        &self.sampler.totals
    }

    pub fn sample(
        &mut self,
        netlink: &mut Netlink,
        slices: &[Slice],
        now: Time,
    ) -> Result<(PerDirection<Sample>, PerDirection<Detail>)> {
        let totals = self.programs.totals()?;
        let packets = totals.lanes.egress.values().map(|lane| lane.packets).sum();
        let (classes, backlogs) =
            self.htb.as_mut().map(|htb| htb.read(netlink, packets, now)).transpose()?.unzip();
        let (sampler, plan) = (&mut self.sampler, &self.in_force.link.egress);
        sampler.mtu = self.device.mtu;
        Ok((
            sampler.sample(&self.programs, totals, classes.as_ref(), plan, now),
            sampler.detail(
                &mut self.programs,
                slices,
                &backlogs.unwrap_or_default(),
                &self.in_force,
            )?,
        ))
    }

    /// Renews the leases only if all is in force. The slices come last, since they name the rest.
    pub fn apply(&mut self, netlink: &mut Netlink, orders: Orders, now: Time) -> Result<()> {
        if let Some(htb) = &mut self.htb {
            htb.apply(netlink, &orders)?;
        }
        let (Programs { schedules, slices, .. }, wall_offset) =
            (&self.programs, wall_offset_nanos());
        schedules.publish(&orders.link, now, wall_offset, &self.sampler.measured_queues);
        for (path, plans) in (1..).zip(&orders.uplinks) {
            schedules.publish_uplink(path, plans, now, wall_offset);
        }
        for (slice, plans) in &orders.slices {
            let queue = self.sampler.slice_queues.get(slice).copied().unwrap_or_default();
            slices.publish(*slice, PerDirection::from_fn(|way| &plans[way]), queue, now);
        }
        self.in_force = orders;
        Ok(())
    }

    pub fn set_fallback(
        &mut self,
        netlink: &mut Netlink,
        plan: &PerDirection<Plan>,
        link: Option<Rate>,
    ) -> Result<()> {
        self.programs.schedules.set_fallback(plan, link);
        self.htb.as_mut().map_or(Ok(()), |htb| htb.set_fallback(netlink, &plan.egress))
    }
}
