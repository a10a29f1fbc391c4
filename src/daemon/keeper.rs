//! Takes devices on and lets them go. It alone changes the host, and so it holds the journal.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::managed::Managed;
use super::service::Service;
use super::{Options, health, locked, now};
use crate::datapath::{Features, Installer, LoadOptions, Port, Programs, ShaperKind, Tables};
use crate::host::{Change, Device, DeviceLock, Journal, Netlink, RunDir, Selection, bpffs};
use crate::policy::{Config, ShaperChoice};
use crate::report::{Event, Warning};

const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(5);

pub struct Keeper<'a> {
    options: &'a Options,
    features: Features,
    selection: Selection,
    installer: Installer,
    locks: BTreeMap<u32, DeviceLock>,
    /// When and why a device could not be taken on.
    refused: HashMap<u32, (Instant, String)>,
    ecn_cgroup: Option<File>,
    ecn_link: Option<OwnedFd>,
    /// Held back so that `ready` is the first line, and a failed start prints none.
    pub warnings: Vec<Event>,
}

/// What a start has found and locked. Nothing has been changed yet.
pub struct Survey {
    netlink: Netlink,
    selection: Selection,
    pub devices: Vec<Device>,
    ecn_cgroup: Option<File>,
    locks: BTreeMap<u32, DeviceLock>,
}

impl Survey {
    pub fn take(options: &Options, config: &Config) -> Result<Self> {
        let mut netlink = Netlink::open()?;
        let mut selection = options.selection(config, &mut netlink)?;
        let devices = selection.carriers(&Device::all(&mut netlink)?);
        devices
            .iter()
            .try_for_each(|device| options.checked_link_rate(config, device).map(drop))?;
        let ecn_cgroup = super::options::ecn_cgroup(config)?;
        crate::host::privilege::require("run", &crate::host::privilege::FOR_SHAPING)?;
        let mut locks = BTreeMap::new();
        for device in &devices {
            locks.insert(device.index, DeviceLock::take(device)?);
            options.check_qdiscs(config, &mut netlink, device)?;
        }
        Ok(Self { netlink, selection, devices, ecn_cgroup, locks })
    }
}

impl<'a> Keeper<'a> {
    pub fn new(options: &'a Options, survey: Survey, run_dir: &RunDir) -> Result<Self> {
        let Survey { mut netlink, selection, ecn_cgroup, locks, .. } = survey;
        let journal = Journal::open(run_dir, &mut netlink)?;
        Ok(Self {
            options,
            features: Features::probe(&options.without),
            selection,
            installer: Installer { netlink, journal, pins: bpffs::system_mount(), tables: None },
            locks,
            refused: HashMap::new(),
            ecn_cgroup,
            ecn_link: None,
            warnings: Vec::new(),
        })
    }

    fn warn(&mut self, code: Warning, iface: Option<&str>, message: String) {
        self.warnings.push(Event::Warning { code, iface: iface.map(Into::into), message });
    }

    /// Clears away what an earlier run left on other devices, and loads these devices' programs.
    pub fn load_all(
        &mut self,
        devices: Vec<Device>,
        config: &Config,
        run_dir: &RunDir,
    ) -> Result<Vec<Managed>> {
        let Installer { netlink, journal, pins, .. } = &mut self.installer;
        journal.undo(netlink, |change| {
            change.ifindex().is_some_and(|index| !self.locks.contains_key(&index))
        })?;
        if pins.is_none() {
            journal.record(Change::Mount { path: run_dir.bpffs() })?;
            match bpffs::mount_at(&run_dir.bpffs()) {
                Ok(()) => *pins = Some(run_dir.bpffs()),
                Err(error) => {
                    let message = format!("floors and ceilings may not outlive a crash: {error:#}");
                    self.warn(Warning::NotPinned, None, message);
                }
            }
        }
        if devices.is_empty() {
            self.installer.tables =
                Some(Programs::load(&LoadOptions::unattached(ShaperKind::None), None)?.1);
            let message = format!("no device matches {} yet", self.selection.names().join(" or "));
            self.warn(Warning::NoDevice, None, message);
        }
        devices.into_iter().map(|device| self.load(device, config)).collect()
    }

    pub fn tables(&self) -> Result<&Tables> {
        self.installer.tables.as_ref().context("no programs have been loaded")
    }

    fn load(&mut self, device: Device, config: &Config) -> Result<Managed> {
        let link = self.options.checked_link_rate(config, &device)?;
        let port = Port::load(
            &mut self.installer,
            device,
            &self.options.port(config, link, self.features),
        )?;
        Ok(Managed::new(port, config, link, self.options.stats_interval, now()))
    }

    pub fn start(&mut self, device: &mut Managed, config: &Config) -> Result<()> {
        let (fallback, port) = (device.fallback(), &mut device.port);
        let refusal = port.start(&mut self.installer, &fallback, now())?;
        let iface = &port.info.iface;
        if refusal.is_some() {
            let message = format!("{iface} is classified at TC: {}", port.info.ingress_hook_reason);
            self.warn(Warning::XdpRefused, Some(iface), message);
        }
        if port.info.shaper == ShaperKind::Htb && config.shaper == ShaperChoice::Auto {
            let message = format!("this kernel lacks the fq qdisc, so {iface} is shaped with htb");
            self.warn(Warning::HtbFallback, Some(iface), message);
        }
        if let (Some(cgroup), None) = (&self.ecn_cgroup, &self.ecn_link) {
            self.ecn_link = Some(port.negotiate_ecn(cgroup)?);
        }
        Ok(())
    }

    /// Brings the managed devices in line with those that there are. Only after `link_news` are
    /// their speeds asked for, which can take a NIC milliseconds.
    pub fn follow_devices(&mut self, service: &Service, link_news: bool) -> Result<()> {
        let wanted = self.selection.carriers(&Device::all(&mut self.installer.netlink)?);
        let is_wanted = |index: u32| wanted.iter().any(|device| device.index == index);
        self.refused.retain(|&index, _| is_wanted(index));
        let gone: Vec<_> = locked(&service.devices)
            .extract_if(.., |managed| !is_wanted(managed.port.info.ifindex))
            .collect();
        for info in gone.into_iter().map(|managed| managed.port.info) {
            service.output.emit(Event::DeviceRemoved { iface: info.iface, ifindex: info.ifindex });
            self.let_go(info.ifindex)?;
        }
        service.flows.name_devices(&wanted);
        for device in wanted {
            if self.locks.contains_key(&device.index) {
                self.update(service, device, link_news);
            } else {
                self.try_to_take_on(service, device)?;
            }
        }
        self.warnings.drain(..).for_each(|warning| service.output.emit(warning));
        Ok(())
    }

    fn update(&mut self, service: &Service, device: Device, link_news: bool) {
        // Held first, so that no reload comes between reading the config and applying it.
        let mut devices = locked(&service.devices);
        let Some(managed) =
            devices.iter_mut().find(|managed| managed.port.info.ifindex == device.index)
        else {
            return;
        };
        let (config, was) = (service.rulebook.now().config, managed.port.device());
        let link = if link_news {
            self.options.link_rate(&config, &device)
        } else {
            managed.stated_link()
        };
        let has_changed =
            (&device.name, device.mtu, link) != (&was.name, was.mtu, managed.stated_link());
        managed.port.update_device(device);
        if has_changed {
            managed.reconfigure(&config, link);
            service.output.emit(Event::DeviceChanged(managed.summary()));
        }
    }

    fn try_to_take_on(&mut self, service: &Service, device: Device) -> Result<()> {
        let (index, name) = (device.index, device.name.clone());
        if self.refused.get(&index).is_some_and(|(at, _)| at.elapsed() < RETRY_REFUSED_AFTER) {
            return Ok(());
        }
        if let Err(error) = self.take_on(service, device) {
            let message = format!("{name} is not managed: {error:#}");
            let earlier = self.refused.insert(index, (Instant::now(), message.clone()));
            if earlier.is_none_or(|(_, said)| said != message) {
                self.warn(Warning::DeviceRefused, Some(&name), message);
            }
            self.let_go(index)?;
        }
        Ok(())
    }

    fn take_on(&mut self, service: &Service, device: Device) -> Result<()> {
        let config = service.rulebook.now().config;
        self.locks.insert(device.index, DeviceLock::take(&device)?);
        self.options.check_qdiscs(&config, &mut self.installer.netlink, &device)?;
        let mut managed = self.load(device, &config)?;
        self.start(&mut managed, &config)?;

        let (mut devices, config) = (locked(&service.devices), service.rulebook.now().config);
        managed.reconfigure(&config, self.options.link_rate(&config, managed.port.device()));
        service.output.emit(Event::DeviceAdded(managed.summary()));
        devices.push(managed);
        Ok(())
    }

    fn let_go(&mut self, index: u32) -> Result<()> {
        let _lock = self.locks.remove(&index);
        self.installer
            .journal
            .undo(&mut self.installer.netlink, |change| change.ifindex() == Some(index))
    }

    pub fn check_health(&mut self, service: &Service) -> Result<()> {
        self.locks.values().for_each(DeviceLock::clear_backlog);
        let mut devices = locked(&service.devices);
        let checks = devices
            .iter_mut()
            .map(|managed| health::check(managed, &mut self.installer, &service.output));
        checks.fold(Ok(()), Result::and)
    }

    pub fn restore(&mut self) -> Result<()> {
        self.installer.journal.undo(&mut self.installer.netlink, |_| true)
    }
}
