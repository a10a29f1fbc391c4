//! Attaches the programs to a device, or swaps them into the links that an earlier run pinned.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use libbpf_rs::{TC_EGRESS, TC_INGRESS, TcHookBuilder};
use serde::{Deserialize, Serialize};

use super::{Hook, Programs, sys};
use crate::failure::Kind;
use crate::host::{Change, Device, FILTER_HANDLE, FILTER_PRIORITY, Journal, Netlink, qdisc};
use crate::policy::{Direction, XdpChoice};

/// Drivers that take an XDP program without dropping the link or turning offloads off.
const GENTLE_DRIVERS: [&str; 1] = ["mlx5_core"];

/// Where arriving packets are classified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IngressHook {
    XdpNative,
    XdpGeneric,
    Tc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub fn choose(choice: XdpChoice, device: &Device) -> (Self, String) {
        let driver = device.driver().filter(|_| device.is_physical());
        match (choice, driver) {
            (XdpChoice::Off, _) => (Self::Tc, "XDP was turned off".into()),
            _ if !device.has_ethernet => (Self::Tc, "XDP needs an Ethernet header".into()),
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
    held: Vec<OwnedFd>,
}

impl Links {
    pub fn new(device: u32, pins: Option<&Path>) -> Result<Self> {
        let folder = pins.map(|pins| pins.join("links"));
        if let Some(folder) = &folder {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(Self { device, folder, held: Vec::new() })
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

    pub fn attach_tc(
        &mut self,
        programs: &Programs,
        netlink: &mut Netlink,
        journal: &mut Journal,
    ) -> Result<TcHookKind> {
        for (hook, direction, name) in [
            (Hook::Ingress, Direction::Ingress, "ingress"),
            (Hook::Egress, Direction::Egress, "egress"),
        ] {
            let (program, device) = (programs.fd(hook)?, self.device);
            match self.link(name, program, || sys::attach_tcx(program, device, direction)) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    attach_filters(programs, device, netlink, journal)?;
                    return Ok(TcHookKind::ClsBpf);
                }
                attached => attached.with_context(|| format!("cannot attach at TC {name}"))?,
            }
        }
        Ok(TcHookKind::Tcx)
    }

    fn link(
        &mut self,
        name: &str,
        program: BorrowedFd<'_>,
        create: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let pin = self.folder.as_ref().map(|folder| folder.join(name));
        let earlier = pin.as_deref().and_then(|pin| sys::open_pin(pin).ok());
        let link = match earlier.filter(|link| sys::update_link(link.as_fd(), program).is_ok()) {
            Some(adopted) => adopted,
            None => {
                self.discard(name);
                let link = create()?;
                pin.map_or(Ok(()), |pin| sys::pin(link.as_fd(), &pin))?;
                link
            }
        };
        self.held.push(link);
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
