//! What a running daemon can be asked to do, by a signal or over its socket.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::flow_desk::FlowDesk;
use super::hints::{self, Hints};
use super::managed::Managed;
use super::output::Output;
use super::rdma_watch::RdmaWatch;
use super::rulebook::Rulebook;
use super::run::HAND_OVER;
use super::socket::{Answer, Lifetime, Request};
use super::topology_watch::{self, TopologyWatch};
use super::tuning::Tuning;
use super::{Options, locked, now, server};
use crate::datapath::OffSwitch;
use crate::failure::Kind;
use crate::host::{Caller, netns_id};
use crate::policy::Rule;
use crate::report::{Event, JobStatus, RuleChange, Status, Warning};

pub struct Service {
    pub options: Options,
    pub devices: Mutex<Vec<Managed>>,
    pub rulebook: Rulebook,
    pub flows: FlowDesk,
    pub hints: Hints,
    pub topology: TopologyWatch,
    pub rdma: RdmaWatch,
    pub tuning: Tuning,
    pub off_switch: OffSwitch,
    pub output: Output,
    pub socket: PathBuf,
    pub rules_changed: Sender<()>,
    pub started: Instant,
    /// The control thread's.
    pub last_tick: Mutex<Instant>,
}

impl Service {
    pub fn answer(&self, request: Request, caller: &Caller) -> Result<Answer> {
        let job_name = |slot| Some(locked(&self.hints.situation).job(slot)?.name.clone());
        let list = |filter, explains| {
            self.flows.list(&filter, explains, &self.rulebook.now().editions, job_name)
        };
        let done = || Answer::Done(json!({ "v": 1 }));
        Ok(match request {
            Request::Status => Answer::Status(self.status().into()),
            Request::Reload => Answer::Done(json!({ "v": 1, "rules": self.reload()? })),
            Request::RuleAdd { rule, lifetime } => {
                Answer::Done(json!({ "v": 1, "name": self.add_rule(*rule, lifetime)? }))
            }
            Request::RuleRemove { name } => {
                Answer::Done(json!({ "v": 1, "removed": self.remove_rule(name)? }))
            }
            Request::RuleList => {
                Answer::Rules(self.rulebook.now().list(|rule| self.flows.matched_ago_s(rule)))
            }
            Request::Hint(hint) => {
                Answer::Done(json!({ "v": 1, "job": hints::hear(self, caller, hint)? }))
            }
            Request::Flows(filter) => Answer::Flows(list(filter, false)?),
            Request::Explain(filter) => Answer::Flows(list(filter, true)?),
            Request::Rest { lifetime } => {
                self.off_switch
                    .rest_until(now() + lifetime.map(Lifetime::duration).unwrap_or_default());
                done()
            }
            Request::Tune { tuning, lifetime } => {
                let netns = netns_id()?;
                self.tuning.lease(self, tuning, lifetime)?;
                Answer::Done(json!({ "v": 1, "netns": netns }))
            }
            // The server goes on with these once it has answered.
            Request::Events | Request::Stop { .. } => done(),
        })
    }

    pub fn stop(&self, for_upgrade: bool) -> Result<()> {
        Ok(kill(Pid::this(), if for_upgrade { HAND_OVER } else { Signal::SIGTERM })?)
    }

    pub fn status(&self) -> Status {
        let (published, situation) = (self.rulebook.now(), locked(&self.hints.situation).clone());
        let job = |(slot, job)| JobStatus::of(job, situation.weight_of(slot), now());
        Status {
            jobs: situation.jobs().map(job).collect(),
            topology: self.topology.status(),
            rdma: locked(&self.rdma.ports).clone(),
            v: 1,
            version: super::VERSION.into(),
            pid: std::process::id(),
            uptime_s: self.started.elapsed().as_secs(),
            observe: published.config.observe,
            paused: self.off_switch.is_off(now()),
            config_hash: format!("{:08x}", published.config.hash),
            tuning: Some(published.config.tunables),
            tuning_on_trial: self.tuning.is_on_trial(),
            rules: published.rule_count(),
            flows: self.flows.counts(),
            bulk_rtt_ms: self.flows.bulk_rtt().map(crate::report::millis),
            devices: locked(&self.devices).iter().map(|device| device.status(now())).collect(),
        }
    }

    /// Returns how many rules are in force. A failure is also a warning in the event stream.
    pub fn reload(&self) -> Result<usize> {
        let reloaded = self.try_reload().context("the old config stays");
        if let Err(error) = &reloaded {
            self.output.warn(Warning::ReloadFailed, None, format!("{error:#}"));
        }
        reloaded
    }

    fn try_reload(&self) -> Result<usize> {
        let mut turn = self.tuning.wait_for_turn();
        let mut new = self.options.config()?;
        for device in locked(&self.devices).iter() {
            self.options.checked_link_rate(&new, device.port.device())?;
        }
        let needs_restart = new.keep_what_needs_a_restart(&self.rulebook.now().config);
        let new = Arc::new(new);
        self.rulebook
            .change(Kind::Config, |config, _| Ok(Some(std::mem::replace(config, new.clone()))))?;
        self.tuning.replace(&mut turn, None);

        if needs_restart {
            let message =
                "iface, shaper, xdp, observe, negotiate_ecn and metrics change only with a restart";
            self.output.warn(Warning::RestartNeeded, None, message);
        }
        for device in locked(&self.devices).iter_mut() {
            device.reconfigure(&new, self.options.link_rate(&new, device.port.device()));
            device.health.allow_repairs_again();
        }
        server::set_mode(self)?;
        topology_watch::follow_config(self)?.into_iter().for_each(|event| self.output.emit(event));
        let rules = self.move_flows();
        self.output.emit(Event::Reloaded { rules });
        Ok(rules)
    }

    fn add_rule(&self, rule: Rule, lifetime: Option<Lifetime>) -> Result<String> {
        let expires = lifetime.map(|lifetime| Instant::now() + lifetime.duration());
        let name = self.rulebook.change(Kind::Usage, |_, live| {
            live.add(rule, expires).map(Some).map_err(|problem| Kind::Usage.error(problem))
        });
        let name = name.context("the old rules stay")?.unwrap_or_default();
        self.announce(RuleChange::Added, name.clone());
        Ok(name)
    }

    /// Returns whether there was such a rule.
    fn remove_rule(&self, name: String) -> Result<bool> {
        let removed = self.rulebook.change(Kind::Failed, |config, live| {
            let is_named = |rule: &Rule| rule.name.as_ref() == Some(&name);
            match live.remove(&name) {
                false if config.classifier.rules.rules.iter().any(is_named) => Err(Kind::Usage
                    .error(format!("the rule {name:?} is the config's: edit that, and reload"))),
                removed => Ok(removed.then_some(())),
            }
        })?;
        Ok(removed.map(|()| self.announce(RuleChange::Removed, name)).is_some())
    }

    pub fn expire_rules(&self) -> Result<()> {
        let names = self.rulebook.change(Kind::Failed, |_, live| {
            Ok(Some(live.expire(Instant::now())).filter(|names| !names.is_empty()))
        })?;
        names.into_iter().flatten().for_each(|name| self.announce(RuleChange::Expired, name));
        Ok(())
    }

    fn announce(&self, change: RuleChange, rule: String) {
        self.output.emit(Event::RuleChanged { change, rule, rules: self.move_flows() });
    }

    /// Returns how many rules are in force.
    pub fn move_flows(&self) -> usize {
        // If it is full, a turn is due already.
        let _ = self.rules_changed.try_send(());
        self.rulebook.now().rule_count()
    }
}
