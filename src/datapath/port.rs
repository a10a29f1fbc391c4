//! A device that viplane manages: its programs and shaper, sampled and steered as one.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::attach::Links;
use super::htb::HtbShaper;
use super::intf::limit;
use super::sampler::Sampler;
use super::{
    Hook, IngressHook, LoadOptions, Programs, ShaperKind, Tables, TcHookKind, Totals, edt, shaper,
    sys,
};
use crate::control::{Plan, Sample, Time};
use crate::host::qdisc;
use crate::host::{Change, Device, Journal, Netlink, ROOT_HANDLE, bpffs, wall_offset_nanos};
use crate::policy::{PerDirection, Rate, ShaperChoice, XdpChoice};

#[derive(Clone, Copy, Debug)]
pub struct PortOptions {
    /// `None` observes.
    pub shaper: Option<ShaperChoice>,
    pub xdp: XdpChoice,
    pub link_rate: Option<Rate>,
    pub replace_qdisc: bool,
    pub negotiates_ecn: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortInfo {
    pub iface: String,
    pub ifindex: u32,
    pub shaper: ShaperKind,
    pub tc_hook: TcHookKind,
    pub ingress_hook: IngressHook,
    pub ingress_hook_reason: String,
}

/// What making ports needs. Every change to the host goes through the journal.
pub struct Installer<'a> {
    pub netlink: &'a mut Netlink,
    pub journal: &'a mut Journal,
    /// A mounted bpffs.
    pub pins: Option<PathBuf>,
    /// Made by the first port.
    pub tables: Option<Tables>,
}

pub struct Port {
    pub info: PortInfo,
    device: Device,
    programs: Programs,
    links: Links,
    htb: Option<HtbShaper>,
    /// The egress plan in force.
    plan: Plan,
    sampler: Sampler,
}

impl PortOptions {
    /// Finds what would stop a port from being made, before anything has been changed.
    pub fn check(&self, netlink: &mut Netlink, device: &Device) -> Result<()> {
        if self.shaper.is_some() && !self.replace_qdisc {
            shaper::refuse_foreign_qdisc(netlink, device)?;
        }
        Ok(())
    }
}

impl Port {
    /// Loads the programs. No packet meets them until `start`.
    pub fn load(
        installer: &mut Installer<'_>,
        device: Device,
        options: &PortOptions,
    ) -> Result<Self> {
        let Installer { netlink, journal, .. } = installer;
        let ifindex = device.index;
        let shaper = match options.shaper {
            None => ShaperKind::None,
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

        let (ingress_hook, ingress_hook_reason) = IngressHook::choose(options.xdp, &device);
        let flows = format!("flows-v{}", limit::MAP_LAYOUT_VERSION.0);
        let load = LoadOptions {
            ifindex,
            shaper,
            has_ethernet: device.has_ethernet,
            with_xdp: ingress_hook != IngressHook::Tc,
            negotiates_ecn: options.negotiates_ecn,
            manual_clock: false,
            flow_table_pin: pins.map(|pins| pins.join(flows)),
        };
        let (programs, tables) = Programs::load(&load, installer.tables.as_ref())?;
        installer.tables = Some(tables);

        let (iface, tc_hook) = (device.name.clone(), TcHookKind::Tcx);
        Ok(Self {
            info: PortInfo { iface, ifindex, shaper, tc_hook, ingress_hook, ingress_hook_reason },
            sampler: Sampler::new(device.mtu),
            device,
            programs,
            links,
            htb: None,
            plan: Plan::default(),
        })
    }

    /// Installs the shaper, then the programs. Returns the kernel's error if it refused XDP.
    pub fn start(
        &mut self,
        installer: &mut Installer<'_>,
        fallback: &PerDirection<Plan>,
        now: Time,
    ) -> Result<Option<std::io::Error>> {
        let Installer { netlink, journal, .. } = installer;
        let root = Change::RootQdisc { ifindex: self.device.index };
        if self.info.shaper == ShaperKind::None {
            // An earlier run may have crashed while shaping.
            journal.undo(netlink, |change| *change == root)?;
        } else {
            journal.record(root)?;
        }
        self.install_shaper(netlink, fallback)?;
        self.programs.schedules.set_fallback(fallback, fallback.egress.link_rate);
        self.apply(netlink, fallback, now)?;

        let refusal = self.links.attach_xdp(&self.programs, self.info.ingress_hook)?.err();
        if let Some(error) = &refusal {
            let wanted = std::mem::replace(&mut self.info.ingress_hook, IngressHook::Tc);
            self.info.ingress_hook_reason = format!("the kernel refused {wanted}: {error}");
        }
        self.info.tc_hook = self.links.attach_tc(&self.programs, netlink, journal)?;
        Ok(refusal)
    }

    fn install_shaper(
        &mut self,
        netlink: &mut Netlink,
        fallback: &PerDirection<Plan>,
    ) -> Result<()> {
        let installed = match self.info.shaper {
            ShaperKind::None => Ok(()),
            ShaperKind::Edt => edt::install(netlink, &self.device),
            ShaperKind::Htb => {
                HtbShaper::install(netlink, &self.device, fallback).map(|htb| self.htb = Some(htb))
            }
        };
        installed.with_context(|| format!("cannot shape {}", self.device.name))
    }

    /// Has the cgroup's connections ask for ECN, until the result is dropped or the process ends.
    pub fn negotiate_ecn(&self, cgroup: &File) -> Result<OwnedFd> {
        let program = self.programs.fd(Hook::Connect)?;
        sys::attach_sock_ops(program, cgroup.as_fd()).context("cannot hook the cgroup")
    }

    /// Whether the qdiscs that carry out the plan are still there.
    pub fn is_shaping_intact(&self, netlink: &mut Netlink) -> Result<bool> {
        let qdiscs = qdisc::list(netlink, self.device.index)?;
        Ok(match self.info.shaper {
            ShaperKind::None => true,
            ShaperKind::Edt => edt::is_intact(&qdiscs),
            ShaperKind::Htb => qdiscs.iter().any(|qdisc| qdisc.handle == ROOT_HANDLE),
        })
    }

    pub fn mtu(&self) -> u32 {
        self.device.mtu
    }

    /// As of the last sample.
    pub fn totals(&self) -> &Totals {
        &self.sampler.totals
    }

    pub fn sample(&mut self, netlink: &mut Netlink, now: Time) -> Result<PerDirection<Sample>> {
        let classes = self.htb.as_mut().map(|htb| htb.read(netlink, now)).transpose()?;
        self.sampler.sample(&self.programs, classes.as_ref(), &self.plan, now)
    }

    /// Renews the lease only if the whole plan is in force.
    pub fn apply(
        &mut self,
        netlink: &mut Netlink,
        plan: &PerDirection<Plan>,
        now: Time,
    ) -> Result<()> {
        if let Some(htb) = &mut self.htb {
            htb.apply(netlink, plan)?;
        }
        self.programs.schedules.publish(
            plan,
            now,
            wall_offset_nanos(),
            &self.sampler.measured_queues,
        );
        self.plan.clone_from(&plan.egress);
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
