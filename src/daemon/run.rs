//! The daemon's life: check, install, serve, restore.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam_channel::bounded;
use nix::sys::signal::{SigSet, Signal};

use super::control_loop::{self, Command};
use super::flow_desk::FlowDesk;
use super::managed::Managed;
use super::options::ecn_cgroup;
use super::output::Output;
use super::rulebook::Rulebook;
use super::service::Service;
use super::{Options, VERSION, flow_watch, now, socket, spawn};
use crate::datapath::{Installer, Port, ShaperKind, Tables};
use crate::host::privilege::{self, Capability};
use crate::host::{Change, Device, DeviceLock, Journal, Netlink, RunDir, bpffs};
use crate::policy::{Config, ShaperChoice};
use crate::report::{Event, LinkRate, ReadyDevice, Warning};

const QUEUED_QUESTIONS: usize = 16_384;

struct Daemon<'a> {
    options: &'a Options,
    devices: Vec<Device>,
    /// As it was at the start.
    config: Arc<Config>,
    ecn_cgroup: Option<File>,
    output: Output,
}

pub fn run(options: &Options, run_dir: &Path) -> Result<()> {
    // Before any thread starts, so that a signal during start-up waits for an orderly stop.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;

    let config = options.config()?;
    let mut netlink = Netlink::open()?;
    let devices = options.devices(&config, &mut netlink)?;
    let links = options.link_rates(&config, &devices)?;
    let ecn_cgroup = ecn_cgroup(&config)?;
    privilege::require("run", &[Capability::NetAdmin, Capability::Bpf, Capability::Perfmon])?;
    let _locks = devices.iter().map(DeviceLock::take).collect::<Result<Vec<_>>>()?;
    for (device, &link) in devices.iter().zip(&links) {
        options.port(&config, link).check(&mut netlink, device)?;
    }

    let run_dir = RunDir::claim(run_dir)?;
    let mut journal = Journal::open(&run_dir, &mut netlink)?;
    let daemon = Daemon {
        options,
        devices,
        config: config.into(),
        ecn_cgroup,
        output: Output::start(std::io::stdout())?,
    };
    let served = daemon
        .install(&links, &run_dir, &mut netlink, &mut journal)
        .and_then(|installed| daemon.serve(installed, &run_dir, &signals));

    let _ = std::fs::remove_file(run_dir.socket());
    let restored = journal.undo(&mut netlink, |_| true);
    if let Ok(signal) = &served {
        daemon
            .output
            .emit(Event::Stopped { reason: signal.to_string(), restored: restored.is_ok() });
    }
    daemon.output.flush();
    served?;
    restored.context("the host was not fully restored; `viplane detach` tries again")
}

struct Installed {
    managed: Vec<Managed>,
    tables: Tables,
    rulebook: Rulebook,
    /// Held back so that `ready` is the first line, and a failed start prints none.
    warnings: Vec<(Warning, Option<String>, String)>,
}

impl Daemon<'_> {
    fn install(
        &self,
        links: &[LinkRate],
        run_dir: &RunDir,
        netlink: &mut Netlink,
        journal: &mut Journal,
    ) -> Result<Installed> {
        let config = &self.config;
        let mut warnings = Vec::new();
        let unwanted = |index| self.devices.iter().all(|device| device.index != index);
        journal.undo(netlink, |change| change.ifindex().is_some_and(unwanted))?;

        let mut pins = bpffs::system_mount();
        if pins.is_none() {
            journal.record(Change::Mount { path: run_dir.bpffs() })?;
            match bpffs::mount_at(&run_dir.bpffs()) {
                Ok(()) => pins = Some(run_dir.bpffs()),
                Err(error) => {
                    let message = format!("floors and ceilings may not outlive a crash: {error:#}");
                    warnings.push((Warning::NotPinned, None, message));
                }
            }
        }

        let mut installer = Installer { netlink, journal, pins, tables: None };
        let mut managed = Vec::new();
        for (device, &link) in self.devices.iter().zip(links) {
            let port =
                Port::load(&mut installer, device.clone(), &self.options.port(config, link))?;
            managed.push(Managed::new(port, config, link, self.options.stats_interval, now()));
        }
        let tables = installer.tables.take().context("there is no device to manage")?;
        tables.flows()?.recount()?;
        let rulebook = Rulebook::install(tables.rules()?, config.clone())?;

        for device in &mut managed {
            let (fallback, port) = (device.fallback(), &mut device.port);
            let refusal = port.start(&mut installer, &fallback, now())?;
            let iface = &port.info.iface;
            if refusal.is_some() {
                let message =
                    format!("{iface} is classified at TC: {}", port.info.ingress_hook_reason);
                warnings.push((Warning::XdpRefused, Some(iface.clone()), message));
            }
            if port.info.shaper == ShaperKind::Htb && config.shaper == ShaperChoice::Auto {
                let message =
                    format!("this kernel lacks the fq qdisc, so {iface} is shaped with htb");
                warnings.push((Warning::HtbFallback, Some(iface.clone()), message));
            }
        }
        Ok(Installed { managed, tables, rulebook, warnings })
    }

    /// Returns the signal that stopped it.
    fn serve(&self, installed: Installed, run_dir: &RunDir, signals: &SigSet) -> Result<Signal> {
        let Installed { managed, tables, rulebook, warnings } = installed;
        let (listener, netlink) = (socket::bind(run_dir)?, Netlink::open()?);
        let ifaces = self.devices.iter().map(|device| (device.index, device.name.clone()));
        let (flows, ring) = (FlowDesk::new(tables.flows()?, ifaces.collect()), tables.events()?);

        let negotiate = |(cgroup, device): (_, &Managed)| device.port.negotiate_ecn(cgroup);
        let _ecn_link = self.ecn_cgroup.as_ref().zip(managed.first()).map(negotiate).transpose()?;

        let config = &self.config;
        let ready =
            |device: &Managed| ReadyDevice { port: device.port.info.clone(), link: device.link() };
        self.output.emit(Event::Ready {
            version: VERSION,
            pid: std::process::id(),
            observe: config.observe,
            rules: config.classifier.rules.rules.len(),
            devices: managed.iter().map(ready).collect(),
        });
        for (code, iface, message) in warnings {
            self.output.warn(code, iface.as_deref(), message);
        }

        let ((control, inbox), (rules_changed, changes)) = (bounded(16), bounded(1));
        let (asking, questions) = bounded(QUEUED_QUESTIONS);
        let (options, devices, output) =
            (self.options.clone(), self.devices.clone(), self.output.clone());
        let started = Instant::now();
        let service = Arc::new(Service {
            options,
            devices,
            rulebook,
            flows,
            output,
            control,
            rules_changed,
            started,
        });

        let output = self.output.clone();
        let control =
            spawn("control", move || control_loop::run(managed, netlink, &inbox, &output))?;
        // These change nothing on the host, so they end with the process.
        let start = |name, work: Box<dyn FnOnce(&Service) + Send>| {
            let service = service.clone();
            spawn(name, move || work(&service))
        };
        start("news", Box::new(move |service| flow_watch::report_news(service, &ring, &asking)))?;
        start(
            "owners",
            Box::new(move |service| flow_watch::answer_questions(service, &questions)),
        )?;
        start("house", Box::new(move |service| flow_watch::keep_house(service, &changes)))?;
        start(
            "socket",
            Box::new(move |service| socket::serve(&listener, |request| service.answer(request))),
        )?;

        let signal = loop {
            match signals.wait()? {
                // A failure has been told in a warning.
                Signal::SIGHUP => drop(service.reload()),
                stop => break stop,
            }
        };
        // If it panicked it has said so, and the host must be restored all the same.
        drop((service.control.send(Command::Stop), control.join()));
        Ok(signal)
    }
}
