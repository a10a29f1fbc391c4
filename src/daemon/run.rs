//! The daemon's life: check, install, serve, restore.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, bounded};
use nix::sys::signal::{SigSet, Signal};

use super::control_loop::{self, Command};
use super::flow_watch::{FlowWatch, SharedFlowFacts};
use super::managed::Managed;
use super::options::ecn_cgroup;
use super::output::Output;
use super::socket::{self, Request};
use super::{Options, now, spawn};
use crate::datapath::{Installer, Port, RuleMaps, ShaperKind, Tables};
use crate::host::privilege::{self, Capability};
use crate::host::{Change, Device, DeviceLock, Journal, Netlink, RunDir, bpffs};
use crate::policy::{Config, ShaperChoice};
use crate::report::{Event, LinkRate, ReadyDevice, Status, Warning};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

struct Daemon<'a> {
    options: &'a Options,
    devices: Vec<Device>,
    /// The one in force, for the socket thread too.
    config: Arc<Mutex<Arc<Config>>>,
    ecn_cgroup: Option<File>,
    facts: SharedFlowFacts,
    output: Output,
}

pub fn run(options: &Options, run_dir: &Path) -> Result<()> {
    // Before any thread starts, so that a signal during start-up waits for an orderly stop.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;

    let config = options.config()?;
    let mut netlink = Netlink::open()?;
    let devices = options.devices(&config, &mut netlink)?;
    let links = link_rates(options, &config, &devices)?;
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
        config: Arc::new(Mutex::new(config.into())),
        ecn_cgroup,
        facts: SharedFlowFacts::default(),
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

fn link_rates(options: &Options, config: &Config, devices: &[Device]) -> Result<Vec<LinkRate>> {
    devices.iter().map(|device| options.link_rate(config, device)).collect()
}

struct Installed {
    managed: Vec<Managed>,
    tables: Tables,
    rules: RuleMaps,
    /// Held back so that `ready` is the first line, and a failed start prints none.
    warnings: Vec<(Warning, Option<String>, String)>,
}

impl Daemon<'_> {
    fn config(&self) -> Arc<Config> {
        self.config.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn install(
        &self,
        links: &[LinkRate],
        run_dir: &RunDir,
        netlink: &mut Netlink,
        journal: &mut Journal,
    ) -> Result<Installed> {
        let config = self.config();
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
                Port::load(&mut installer, device.clone(), &self.options.port(&config, link))?;
            managed.push(Managed::new(port, &config, link, self.options.stats_interval, now()));
        }
        let tables = installer.tables.take().context("there is no device to manage")?;
        tables.flows()?.recount()?;
        let mut rules = tables.rules()?;
        self.install_rules(&mut rules, &config)?;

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
        Ok(Installed { managed, tables, rules, warnings })
    }

    fn install_rules(&self, rules: &mut RuleMaps, config: &Config) -> Result<()> {
        self.facts.lock().name_rules(rules.next_generation(), &config.rules.rules);
        rules.install(&config.rules)
    }

    /// Returns the signal that stopped it.
    fn serve(&self, installed: Installed, run_dir: &RunDir, signals: &SigSet) -> Result<Signal> {
        let Installed { managed, tables, mut rules, warnings } = installed;
        let (listener, netlink) = (socket::bind(run_dir)?, Netlink::open()?);
        let watch = FlowWatch {
            events: tables.events()?,
            table: tables.flows()?,
            facts: self.facts.clone(),
            ifaces: self.devices.iter().map(|device| (device.index, device.name.clone())).collect(),
            output: self.output.clone(),
        };

        let negotiate = |(cgroup, device): (_, &Managed)| device.port.negotiate_ecn(cgroup);
        let _ecn_link = self.ecn_cgroup.as_ref().zip(managed.first()).map(negotiate).transpose()?;

        let config = self.config();
        let ready =
            |device: &Managed| ReadyDevice { port: device.port.info.clone(), link: device.link() };
        self.output.emit(Event::Ready {
            version: VERSION,
            pid: std::process::id(),
            observe: config.observe,
            rules: config.rules.rules.len(),
            devices: managed.iter().map(ready).collect(),
        });
        for (code, iface, message) in warnings {
            self.output.warn(code, iface.as_deref(), message);
        }

        let (commands, inbox) = bounded(16);
        let (stop_watching, stop) = bounded(0);
        let output = self.output.clone();
        let threads = [
            spawn("control", move || control_loop::run(managed, netlink, &inbox, &output))?,
            spawn("flows", move || watch.run(&stop))?,
        ];
        let answer = self.answerer(commands.clone());
        spawn("socket", move || socket::serve(&listener, answer))?;

        let signal = loop {
            match signals.wait()? {
                Signal::SIGHUP => {
                    if let Err(error) = self.reload(&mut rules, &commands) {
                        let message = format!("the old config stays: {error:#}");
                        self.output.warn(Warning::ReloadFailed, None, message);
                    }
                }
                stop => break stop,
            }
        };
        drop((commands.send(Command::Stop), stop_watching));
        // A thread that panicked has said so, and the host must be restored all the same.
        threads.into_iter().for_each(|thread| drop(thread.join()));
        Ok(signal)
    }

    fn reload(&self, rules: &mut RuleMaps, commands: &Sender<Command>) -> Result<()> {
        let (old, mut new) = (self.config(), self.options.config()?);
        let links = link_rates(self.options, &new, &self.devices)?;
        self.install_rules(rules, &new)?;

        if new.keep_what_needs_a_restart(&old) {
            let message =
                "iface, shaper, xdp, observe and negotiate_ecn change only with a restart";
            self.output.warn(Warning::RestartNeeded, None, message);
        }
        let new = Arc::new(new);
        commands
            .send(Command::Reconfigure(new.clone(), links))
            .ok()
            .context("control has stopped")?;
        self.output.emit(Event::Reloaded { rules: new.rules.rules.len() });
        *self.config.lock().unwrap_or_else(PoisonError::into_inner) = new;
        Ok(())
    }

    fn answerer(
        &self,
        commands: Sender<Command>,
    ) -> impl Fn(Request) -> Result<serde_json::Value> + use<> {
        let (config, facts, started) = (self.config.clone(), self.facts.clone(), Instant::now());
        move |Request::Status| {
            let (reply, devices) = bounded(1);
            let _ = commands.send_timeout(Command::Status(reply), STATUS_TIMEOUT);
            let devices =
                devices.recv_timeout(STATUS_TIMEOUT).context("control does not answer")?;
            let config = config.lock().unwrap_or_else(PoisonError::into_inner).clone();
            Ok(serde_json::to_value(Status {
                v: 1,
                version: VERSION.into(),
                pid: std::process::id(),
                uptime_s: started.elapsed().as_secs(),
                observe: config.observe,
                rules: config.rules.rules.len(),
                flows: facts.lock().counts,
                devices,
            })?)
        }
    }
}
