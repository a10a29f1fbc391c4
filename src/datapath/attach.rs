//! Attaches the programs to a device, or swaps them into the links that an earlier run pinned.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use libbpf_rs::{TC_EGRESS, TC_INGRESS, TcHookBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Features, Hook, Programs, sys};
use crate::failure::Kind;
use crate::host::qdisc::{CLSACT_EGRESS, CLSACT_INGRESS};
use crate::host::{Change, Device, FILTER_HANDLE, FILTER_PRIORITY, Journal, Netlink, qdisc};
use crate::policy::{Direction, XdpChoice};

/// Drivers that take an XDP program without dropping the link or turning offloads off.
const GENTLE_DRIVERS: [&str; 1] = ["mlx5_core"];

const TC_HOOKS: [(Hook, Direction, &str); 2] =
    [(Hook::Ingress, Direction::Ingress, "ingress"), (Hook::Egress, Direction::Egress, "egress")];

/// Where arriving packets are classified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IngressHook {
    XdpNative,
    XdpGeneric,
    Tc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TcHookKind {
    Tcx,
    ClsBpf,
}

impl fmt::Display for IngressHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::XdpNative => "native XDP",
            Self::XdpGeneric => "generic XDP",
            Self::Tc => "TC ingress",
        })
    }
}

impl IngressHook {
    /// The hook to try, and why.
    pub fn choose(choice: XdpChoice, device: &Device, features: Features) -> (Self, String) {
        let driver = device.driver().filter(|_| device.is_physical());
        match (choice, driver) {
            (XdpChoice::Off, _) => (Self::Tc, "XDP was turned off".into()),
            _ if !device.has_ethernet => (Self::Tc, "XDP needs an Ethernet header".into()),
            _ if !features.xdp_load => (Self::Tc, "this kernel cannot copy payload at XDP".into()),
            (XdpChoice::Native, _) => (Self::XdpNative, "it was asked for".into()),
            (XdpChoice::Generic, _) => (Self::XdpGeneric, "it was asked for".into()),
            (XdpChoice::Auto, None) => (Self::Tc, "XDP would slow a virtual device".into()),
            (XdpChoice::Auto, Some(driver)) if GENTLE_DRIVERS.contains(&&*driver) => {
                (Self::XdpNative, format!("{driver} keeps its link and offloads under XDP"))
            }
            (XdpChoice::Auto, Some(driver)) => {
                (Self::Tc, format!("{driver} is not known to keep its link and offloads under XDP"))
            }
        }
    }
}

/// One device's links. Without a folder to pin them in, they last as long as this does.
pub struct Links {
    device: u32,
    folder: Option<PathBuf>,
    held: HashMap<&'static str, OwnedFd>,
}

impl Links {
    pub fn new(device: u32, pins: Option<&Path>) -> Result<Self> {
        let folder = pins.map(|pins| pins.join("links"));
        if let Some(folder) = &folder {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(Self { device, folder, held: HashMap::new() })
    }

    /// The ids of the programs that an earlier run's links hold, which we are about to replace.
    pub fn adopted_programs(&self) -> Vec<u32> {
        let pins = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        pins.filter_map(|pin| Some(libbpf_rs::Link::open(pin.path()).ok()?.info().ok()?.prog_id))
            .collect()
    }

    /// A refusal is for the caller to work around, so it comes back as it is.
    pub fn attach_xdp(&mut self, programs: &Programs, hook: IngressHook) -> Result<io::Result<()>> {
        let modes =
            [(IngressHook::XdpNative, "xdp-native"), (IngressHook::XdpGeneric, "xdp-generic")];
        for (_, name) in modes.iter().filter(|mode| mode.0 != hook) {
            self.discard(name);
        }
        let Some((_, name)) = modes.iter().find(|mode| mode.0 == hook) else { return Ok(Ok(())) };

        let (program, device) = (programs.fd(Hook::Xdp)?, self.device);
        let native = hook == IngressHook::XdpNative;
        let attached = self.link(name, program, || sys::attach_xdp(program, device, native));
        programs.set_xdp_classifies(attached.is_ok());
        Ok(attached)
    }

    /// Makes whatever is missing, and then removes what an earlier run attached in the other way.
    pub fn attach_tc(
        &mut self,
        programs: &Programs,
        kind: TcHookKind,
        netlink: &mut Netlink,
        journal: &mut Journal,
    ) -> Result<()> {
        let ifindex = self.device;
        if kind == TcHookKind::ClsBpf {
            attach_filters(programs, ifindex, netlink, journal)?;
            TC_HOOKS.iter().for_each(|(.., name)| self.discard(name));
            return Ok(());
        }
        for (hook, direction, name) in TC_HOOKS {
            let program = programs.fd(hook)?;
            self.link(name, program, || sys::attach_tcx(program, ifindex, direction))
                .with_context(|| format!("cannot attach at TC {name}"))?;
        }
        journal.undo(netlink, |change| {
            [Change::Filters { ifindex }, Change::Clsact { ifindex }].contains(change)
        })
    }

    pub fn is_tc_attached(
        &self,
        programs: &Programs,
        kind: TcHookKind,
        netlink: &mut Netlink,
    ) -> Result<bool> {
        let mut present = 0;
        for ((hook, direction, _), parent) in
            TC_HOOKS.into_iter().zip([CLSACT_INGRESS, CLSACT_EGRESS])
        {
            present += usize::from(match kind {
                TcHookKind::Tcx => sys::tcx_programs(self.device, direction)?
                    .contains(&sys::program_info(programs.fd(hook)?)?.id),
                TcHookKind::ClsBpf => qdisc::filters(netlink, self.device, parent)?
                    .iter()
                    .any(|filter| filter.handle == FILTER_HANDLE),
            });
        }
        Ok(present == TC_HOOKS.len())
    }

    fn link(
        &mut self,
        name: &'static str,
        program: BorrowedFd<'_>,
        create: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let pin = self.folder.as_ref().map(|folder| folder.join(name));
        let earlier = self.held.remove(name).or_else(|| sys::open_pin(pin.as_deref()?).ok());
        let link = match earlier.filter(|link| sys::update_link(link.as_fd(), program).is_ok()) {
            Some(adopted) => adopted,
            None => {
                self.discard(name);
                let link = create()?;
                pin.map_or(Ok(()), |pin| sys::pin(link.as_fd(), &pin))?;
                link
            }
        };
        self.held.insert(name, link);
        Ok(())
    }

    /// If this fails, so does making the link anew, which reports it.
    fn discard(&self, name: &str) {
        if let Some(pin) = self.folder.as_ref().map(|folder| folder.join(name)) {
            let _ = sys::open_pin(&pin).and_then(|link| sys::detach_link(link.as_fd()));
            let _ = fs::remove_file(pin);
        }
    }
}

/// For kernels before 6.6. A filter outlives the process, and is swapped by replacing it.
fn attach_filters(
    programs: &Programs,
    ifindex: u32,
    netlink: &mut Netlink,
    journal: &mut Journal,
) -> Result<()> {
    match qdisc::hook_qdisc(netlink, ifindex)? {
        Some(present) if present.kind == "clsact" => {}
        Some(_) => {
            let problem =
                "the device has an ingress qdisc, and before Linux 6.6 viplane needs clsact";
            return Err(Kind::Unavailable.error(format!("{problem} in its place")));
        }
        None => {
            journal.record(Change::Clsact { ifindex })?;
            qdisc::add_clsact(netlink, ifindex)?;
        }
    }

    journal.record(Change::Filters { ifindex })?;
    for (hook, point) in [(Hook::Ingress, TC_INGRESS), (Hook::Egress, TC_EGRESS)] {
        TcHookBuilder::new(programs.fd(hook)?)
            .ifindex(ifindex as i32)
            .priority(FILTER_PRIORITY.into())
            .handle(FILTER_HANDLE.into())
            .replace(true)
            .hook(point)
            .attach()
            .context("cannot add a filter at priority 1, which another kind of filter may hold")?;
    }
    Ok(())
}
