//! The daemon's life: check, install, serve, and restore or hand over.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, bounded};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;

use super::flow_desk::FlowDesk;
use super::hints::{self, Hints};
use super::keeper::{Keeper, Survey};
use super::managed::Managed;
use super::output::Output;
use super::rulebook::Rulebook;
use super::service::Service;
use super::{
    Options, VERSION, control_loop, flow_watch, locked, metrics_server, now, rdma_watch, recorder,
    server, spawn, stray, topology_watch,
};
use crate::host::{Device, LinkWatch, Netlink, PauseMarks, RunDir, files};
use crate::policy::Config;
use crate::report::{Event, Warning};

/// Stops the daemon and leaves shaping in place, for the next one to adopt.
pub(super) const HAND_OVER: Signal = Signal::SIGUSR2;
const QUEUED_QUESTIONS: usize = 16_384;
/// Also gathers a storm of link news into few listings.
const TURN: Duration = Duration::from_millis(50);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The watchdog hears from us only while the control thread has ticked within this time.
const CONTROL_IS_ALIVE: Duration = Duration::from_secs(2);

pub fn run(options: &Options, run_dir: &Path, state_dir: &Path) -> Result<()> {
    // Before any thread starts, so that a signal during start-up waits for an orderly stop.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, HAND_OVER]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;

    let (config, links) = (options.config()?, LinkWatch::open()?);
    let survey = Survey::take(options, &config)?;
    let metrics = metrics_server::bind(&config)?;
    let (run_dir, devices) = (RunDir::claim(run_dir)?, survey.devices.clone());
    let mut daemon = Daemon {
        keeper: Keeper::new(options, survey, &run_dir)?,
        output: Output::start(unbuffered_stdout()?)?,
        marks: PauseMarks::new(run_dir.path(), state_dir),
        run_dir: &run_dir,
    };

    let served = daemon.install(options, config, devices).and_then(|(service, changes)| {
        let served = daemon
            .start_threads(&service, changes, metrics, state_dir)
            .and_then(|()| daemon.serve(&service, &signals, &links));
        locked(&service.devices).clear();
        served
    });
    daemon.finish(served)
}

type Work = Box<dyn FnOnce(&Arc<Service>) + Send>;

struct Daemon<'a> {
    keeper: Keeper<'a>,
    output: Output,
    marks: PauseMarks,
    run_dir: &'a RunDir,
}

/// A buffer would hide how much of a line a full disk has taken.
fn unbuffered_stdout() -> Result<std::fs::File> {
    Ok(std::io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Nobody may be listening, and nothing depends on it.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

impl Daemon<'_> {
    /// Also returns where the service says that the rules have changed.
    fn install(
        &mut self,
        options: &Options,
        config: Config,
        devices: Vec<Device>,
    ) -> Result<(Arc<Service>, Receiver<()>)> {
        let config = Arc::new(config);
        let mut managed = self.keeper.load_all(devices.clone(), &config, self.run_dir)?;
        let tables = self.keeper.tables()?;
        let (flows, off_switch) = (FlowDesk::new(tables.flows()?), tables.off_switch()?);
        flows.table.recount()?;
        flows.name_devices(&devices);
        off_switch.set_paused(self.marks.exist());
        let (rulebook, unrestored) =
            Rulebook::install(tables.rules()?, config.clone(), self.run_dir.live_rules())?;
        let (hints, unrestored_jobs) = Hints::restore(self.run_dir.jobs());
        self.keeper.warnings.extend(unrestored.into_iter().chain(unrestored_jobs));
        managed.iter_mut().try_for_each(|device| self.keeper.start(device, &config))?;

        let (rules_changed, changes) = bounded(1);
        let service = Service {
            options: options.clone(),
            devices: managed.into(),
            rulebook,
            flows,
            hints,
            topology: Default::default(),
            rdma: Default::default(),
            tuning: Default::default(),
            off_switch,
            output: self.output.clone(),
            socket: self.run_dir.socket(),
            rules_changed,
            started: Instant::now(),
            last_tick: Instant::now().into(),
        };
        Ok((service.into(), changes))
    }

    fn start_threads(
        &mut self,
        service: &Arc<Service>,
        changes: Receiver<()>,
        metrics: Option<std::net::TcpListener>,
        state_dir: &Path,
    ) -> Result<()> {
        let (listener, netlink, ring) =
            (server::bind(service)?, Netlink::open()?, self.keeper.tables()?.events()?);
        let for_hints = server::bind_for_hints(&self.run_dir.hint_socket())?;
        hints::follow_jobs(service)?;
        let placed = topology_watch::follow_config(service)?;
        let published = service.rulebook.now();
        self.output.emit(Event::Ready {
            version: VERSION,
            pid: std::process::id(),
            observe: published.config.observe,
            paused: service.off_switch.is_off(now()),
            rules: published.rule_count(),
            devices: locked(&service.devices).iter().map(Managed::summary).collect(),
        });
        self.keeper.warnings.drain(..).chain(placed).for_each(|event| self.output.emit(event));

        let start = |name, work: Work| {
            let service = service.clone();
            spawn(name, move || work(&service))
        };
        let (asking, questions) = bounded(QUEUED_QUESTIONS);
        let (events, history) = (self.output.subscribe(), crate::history::folder_in(state_dir));
        start("control", Box::new(|service| control_loop::run(service, netlink)))?;
        start("news", Box::new(move |service| flow_watch::report_news(service, &ring, &asking)))?;
        start(
            "owners",
            Box::new(move |service| flow_watch::answer_questions(service, &questions)),
        )?;
        start("house", Box::new(move |service| flow_watch::keep_house(service, &changes)))?;
        start("stray", Box::new(|service| stray::watch(service)))?;
        start("history", Box::new(|service| recorder::run(service, events, history)))?;
        start("socket", Box::new(move |service| server::serve(&listener, service)))?;
        start("hints", Box::new(move |service| server::serve_hints(&for_hints, service)))?;
        start("topology", Box::new(|service| topology_watch::run(service)))?;
        start("rdma", Box::new(|service| rdma_watch::run(service)))?;
        if let Some(listener) = metrics {
            start("metrics", Box::new(move |service| metrics_server::serve(&listener, service)))?;
        }
        notify(NotifyState::Ready);
        Ok(())
    }

    /// Returns the signal that stopped it.
    fn serve(
        &mut self,
        service: &Service,
        signals: &SignalFd,
        links: &LinkWatch,
    ) -> Result<Signal> {
        let (mut last_check, mut was_failing) = (Instant::now(), false);
        let (mut was_marked, mut was_off) = (None, service.off_switch.is_off(now()));
        loop {
            match poll(
                &mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)],
                TURN.as_millis() as u16,
            ) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            match signals
                .read_signal()?
                .map(|info| Signal::try_from(info.ssi_signo as i32))
                .transpose()?
            {
                // A failure has been told in a warning.
                Some(Signal::SIGHUP) => drop(service.reload()),
                Some(stop) => return Ok(stop),
                None => {}
            }

            service.tuning.expire(service);

            // `viplane pause` writes the switch itself, where it can reach the pins.
            let is_marked = self.marks.exist();
            if was_marked.replace(is_marked) != Some(is_marked) {
                service.off_switch.set_paused(is_marked);
            }
            let is_off = service.off_switch.is_off(now());
            if std::mem::replace(&mut was_off, is_off) != is_off {
                self.output.emit(if is_off { Event::Paused } else { Event::Resumed });
            }

            let (link_news, is_due) = (links.drain(), last_check.elapsed() >= CHECK_INTERVAL);
            if !link_news && !is_due {
                continue;
            }
            let mut kept = self.keeper.follow_devices(service, link_news);
            if is_due {
                kept = kept.and(self.keeper.check_health(service));
                last_check = Instant::now();
            }
            if is_due && locked(&service.last_tick).elapsed() < CONTROL_IS_ALIVE {
                notify(NotifyState::Watchdog);
            }
            if let (false, Err(error)) = (std::mem::replace(&mut was_failing, kept.is_err()), kept)
            {
                self.output.warn(
                    Warning::ControlFailed,
                    None,
                    format!("cannot keep up the devices: {error:#}"),
                );
            }
        }
    }

    fn finish(mut self, served: Result<Signal>) -> Result<()> {
        notify(NotifyState::Stopping);
        let _ = files::remove(&self.run_dir.socket());
        let _ = files::remove(&self.run_dir.hint_socket());
        let restores = !matches!(served, Ok(HAND_OVER));
        let mut restored = if restores { self.keeper.restore() } else { Ok(()) };
        if let Ok(signal) = &served {
            if restores {
                let saved = [self.run_dir.live_rules(), self.run_dir.jobs()];
                restored = restored.and(saved.iter().try_for_each(|file| files::remove(file)));
            }
            self.output.emit(Event::Stopped {
                reason: signal.to_string(),
                restored: restores && restored.is_ok(),
            });
        }
        self.output.flush();
        served?;
        restored.context("the host was not fully restored; `viplane detach` tries again")
    }
}
