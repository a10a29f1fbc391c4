//! Loads one device's copy of the programs.

use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, PrintLevel, ProgramType, libbpf_sys};

use super::intf::skeleton::{DatapathSkel, DatapathSkelBuilder};
use super::intf::{self, switches};
use super::mapped::MappedArray;
use super::meters::Meters;
use super::ruleset::Rulesets;
use super::{FlowEvents, FlowTable, RuleMaps, Schedules, ShaperKind, Totals};
use crate::control::Time;
use crate::failure::Kind;
use crate::host::cgroup;

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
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
    /// Where the flow table is kept across restarts.
    pub flow_table_pin: Option<PathBuf>,
}

/// The maps that all devices share.
pub struct Tables {
    flows: MapHandle,
    shared: MapHandle,
    rule_peers: MapHandle,
    rule_ports: MapHandle,
    rulesets: MapHandle,
    name_states: MapHandle,
    server_names: MapHandle,
    flow_events: MapHandle,
    /// The program that writes into a flow.
    answer: OwnedFd,
}

impl Tables {
    pub fn flows(&self) -> Result<FlowTable> {
        Ok(FlowTable {
            flows: MapHandle::try_from(&self.flows)?,
            server_names: MapHandle::try_from(&self.server_names)?,
            shared: MappedArray::new(&self.shared)?,
            answer: self.answer.try_clone()?,
        })
    }

    pub fn events(&self) -> Result<FlowEvents> {
        FlowEvents::new(&self.flow_events)
    }

    /// There must be only one of these: it knows which entries it has written.
    pub fn rules(&self) -> Result<RuleMaps> {
        let peers = MapHandle::try_from(&self.rule_peers)?;
        let ports = MapHandle::try_from(&self.rule_ports)?;
        let (rulesets, names) =
            (MappedArray::new(&self.rulesets)?, MappedArray::new(&self.name_states)?);
        Ok(RuleMaps::new(
            peers,
            ports,
            Rulesets { rulesets, names },
            MappedArray::new(&self.shared)?,
        ))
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
        constants.has_tstamp_type = ProgramType::SchedCls
            .is_helper_supported(libbpf_sys::BPF_FUNC_skb_set_tstamp)
            .unwrap_or(false);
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

        if let Some(tables) = shared {
            open.maps.flows.reuse_fd(tables.flows.as_fd())?;
            open.maps.shared.reuse_fd(tables.shared.as_fd())?;
            open.maps.rule_peers.reuse_fd(tables.rule_peers.as_fd())?;
            open.maps.rule_ports.reuse_fd(tables.rule_ports.as_fd())?;
            open.maps.rulesets.reuse_fd(tables.rulesets.as_fd())?;
            open.maps.name_states.reuse_fd(tables.name_states.as_fd())?;
            open.maps.server_names.reuse_fd(tables.server_names.as_fd())?;
            open.maps.flow_events.reuse_fd(tables.flow_events.as_fd())?;
        } else if let Some(pin) = &options.flow_table_pin {
            open.maps.flows.set_pin_path(pin)?;
        }
        Self::keep(&open.load().map_err(explain)?, options)
    }

    /// Takes descriptors of its own, so that the skeleton and its copy of BTF can be freed.
    fn keep(loaded: &DatapathSkel<'_>, options: &LoadOptions) -> Result<(Self, Tables)> {
        let (maps, programs) = (&loaded.maps, &loaded.progs);
        let tables = Tables {
            flows: MapHandle::try_from(&maps.flows)?,
            shared: MapHandle::try_from(&maps.shared)?,
            rule_peers: MapHandle::try_from(&maps.rule_peers)?,
            rule_ports: MapHandle::try_from(&maps.rule_ports)?,
            rulesets: MapHandle::try_from(&maps.rulesets)?,
            name_states: MapHandle::try_from(&maps.name_states)?,
            server_names: MapHandle::try_from(&maps.server_names)?,
            flow_events: MapHandle::try_from(&maps.flow_events)?,
            answer: programs.viplane_answer.as_fd().try_clone_to_owned()?,
        };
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
        };
        Ok((kept, tables))
    }

    pub fn fd(&self, hook: Hook) -> Result<BorrowedFd<'_>> {
        Ok(match hook {
            Hook::Xdp => self.xdp.as_ref().context("the XDP program was not loaded")?.as_fd(),
            Hook::Connect => self.connect.as_ref().context("ECN is not negotiated")?.as_fd(),
            Hook::Ingress => self.ingress.as_fd(),
            Hook::Egress => self.egress.as_fd(),
        })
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
