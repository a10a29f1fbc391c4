//! Loads one device's copy of the programs.

use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, PrintLevel};

use super::intf::skeleton::{DatapathSkel, DatapathSkelBuilder};
use super::intf::{self, switches};
use super::mapped::MappedArray;
use super::meters::Meters;
use super::sys::{ProgramInfo, program_info};
use super::{Features, Schedules, ShaperKind, Slices, Tables, Totals};
use crate::control::Time;
use crate::failure::Kind;
use crate::host::cgroup;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
/// The end of a verifier's log names what it refused.
const LOG_LINES_SHOWN: usize = 12;

static LIBBPF_LOG: Mutex<String> = Mutex::new(String::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Xdp,
    Ingress,
    Egress,
    Connect,
}

#[derive(Clone, Debug)]
pub struct LoadOptions {
    pub ifindex: u32,
    pub shaper: ShaperKind,
    pub has_ethernet: bool,
    pub with_xdp: bool,
    pub negotiates_ecn: bool,
    /// Time stands still until `set_clock` moves it.
    pub manual_clock: bool,
    /// The folder of the device's pins, where an earlier run may have left its tables.
    pub pins: Option<PathBuf>,
    pub features: Features,
}

impl LoadOptions {
    /// For programs that are attached to nothing.
    pub fn unattached(shaper: ShaperKind) -> Self {
        Self {
            ifindex: 0,
            shaper,
            has_ethernet: true,
            with_xdp: false,
            negotiates_ecn: false,
            manual_clock: false,
            pins: None,
            features: Features::probe(&[]),
        }
    }
}

pub struct Programs {
    xdp: Option<OwnedFd>,
    connect: Option<OwnedFd>,
    ingress: OwnedFd,
    egress: OwnedFd,
    switches: MappedArray<switches>,
    meters: Meters,
    pub schedules: Schedules,
    pub slices: Slices,
}

impl Programs {
    /// The first device makes the shared tables; later ones are given them.
    pub fn load(options: &LoadOptions, shared: Option<&Tables>) -> Result<(Self, Tables)> {
        libbpf_rs::set_print(Some((PrintLevel::Warn, keep_log)));
        let mut storage = MaybeUninit::uninit();
        let mut open = DatapathSkelBuilder::default().open(&mut storage)?;

        let constants =
            open.maps.rodata_data.as_deref_mut().context("the object has no constants")?;
        constants.ifindex = options.ifindex;
        constants.has_ethernet = options.has_ethernet;
        constants.has_manual_clock = options.manual_clock;
        constants.has_tstamp_type = options.features.stamp_type;
        constants.shaper = match options.shaper {
            ShaperKind::None => intf::shaper::SHAPER_NONE,
            ShaperKind::Edt => intf::shaper::SHAPER_EDT,
            ShaperKind::Htb => intf::shaper::SHAPER_HTB,
        };
        if options.negotiates_ecn {
            constants.ecn_netns_cookie = cgroup::netns_cookie()?;
        }
        open.progs.viplane_xdp.set_autoload(options.with_xdp);
        open.progs.viplane_connect.set_autoload(options.negotiates_ecn);

        match (shared, &options.pins) {
            (Some(tables), _) => tables.share_with(&mut open)?,
            (None, Some(pins)) => Tables::adopt(&mut open, pins)?,
            (None, None) => {}
        }
        Self::keep(&open.load().map_err(explain)?, options)
    }

    /// Takes descriptors of its own, so that the skeleton and its copy of BTF can be freed.
    fn keep(loaded: &DatapathSkel<'_>, options: &LoadOptions) -> Result<(Self, Tables)> {
        let (maps, programs) = (&loaded.maps, &loaded.progs);
        let kept = Self {
            connect: options
                .negotiates_ecn
                .then(|| programs.viplane_connect.as_fd().try_clone_to_owned())
                .transpose()?,
            xdp: options
                .with_xdp
                .then(|| programs.viplane_xdp.as_fd().try_clone_to_owned())
                .transpose()?,
            ingress: programs.viplane_ingress.as_fd().try_clone_to_owned()?,
            egress: programs.viplane_egress.as_fd().try_clone_to_owned()?,
            switches: MappedArray::new(&maps.switches)?,
            meters: Meters::new(MapHandle::try_from(&maps.meters)?),
            schedules: Schedules::new(
                MappedArray::new(&maps.plans)?,
                MappedArray::new(&maps.budgets)?,
            ),
            slices: Slices::new(
                MappedArray::new(&maps.slices)?,
                MapHandle::try_from(&maps.slice_meters)?,
            ),
        };
        Ok((kept, Tables::of(loaded)?))
    }

    pub fn fd(&self, hook: Hook) -> Result<BorrowedFd<'_>> {
        Ok(match hook {
            Hook::Xdp => self.xdp.as_ref().context("the XDP program was not loaded")?.as_fd(),
            Hook::Connect => self.connect.as_ref().context("ECN is not negotiated")?.as_fd(),
            Hook::Ingress => self.ingress.as_fd(),
            Hook::Egress => self.egress.as_fd(),
        })
    }

    /// Of those that were loaded.
    pub fn infos(&self) -> Result<Vec<ProgramInfo>> {
        let all = [Hook::Xdp, Hook::Ingress, Hook::Egress, Hook::Connect].into_iter();
        all.filter_map(|hook| self.fd(hook).ok()).map(|fd| Ok(program_info(fd)?)).collect()
    }

    pub fn totals(&self) -> Result<Totals> {
        self.meters.read()
    }

    /// Tells TC ingress that what reaches it has been classified and counted already.
    pub fn set_xdp_classifies(&self, classifies: bool) {
        let switch = self.switches.atomic_u64(0, offset_of!(switches, xdp_classifies));
        switch.store(classifies.into(), Relaxed);
    }

    pub fn set_clock(&self, now: Time) {
        let clock = self.switches.atomic_u64(0, offset_of!(switches, manual_clock_ns));
        clock.store(now.nanos(), Relaxed);
    }
}

/// libbpf also warns of failures that are expected and handled, so its words wait for an error.
fn keep_log(_: PrintLevel, message: String) {
    if let Ok(mut log) = LIBBPF_LOG.lock() {
        log.push_str(&message);
    }
}

fn explain(error: libbpf_rs::Error) -> anyhow::Error {
    let log = LIBBPF_LOG.lock().map(|mut log| std::mem::take(&mut *log)).unwrap_or_default();
    let lines: Vec<&str> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");

    if error.kind() == libbpf_rs::ErrorKind::PermissionDenied && !log.contains("PROG LOAD LOG") {
        Kind::Permission.error("the kernel does not allow this process to load BPF programs")
    } else if !std::path::Path::new(KERNEL_BTF).exists() {
        Kind::Unavailable
            .error(format!("{KERNEL_BTF} is missing: the kernel needs CONFIG_DEBUG_INFO_BTF"))
    } else {
        Kind::Unavailable.error(format!("this kernel refused the BPF programs: {error}\n{tail}"))
    }
}
