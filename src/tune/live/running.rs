//! The real node: the daemon's controller by a lease, and the kernel's settings by the journal.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::Candidate;
use super::slots::Node;
use crate::daemon::socket::{self, Lifetime, Request};
use crate::policy::Tunables;
use crate::report::Status;
use crate::trial::{Slot, slot_between};
use crate::tune::Custody;
use crate::tune::kernel::Setting;
use crate::tune::review::Scope;

/// Each reading renews it, so a trial that nobody watches any more ends within this time.
const LEASE: Lifetime = Lifetime(Duration::from_secs(5));

pub struct Running<'a> {
    custody: &'a mut Custody,
    settings: &'a [Setting],
    /// From before the first trial.
    first: Status,
    leased: Map<String, Value>,
    started: Instant,
}

impl<'a> Running<'a> {
    pub fn new(custody: &'a mut Custody, settings: &'a [Setting], first: Status) -> Self {
        Self { custody, settings, first, leased: Map::new(), started: Instant::now() }
    }

    pub fn restore(self) -> Result<()> {
        let undone = self.custody.undo(&|_| {});
        // If the daemon does not hear this, it has ended or its lease is about to.
        let _ = self.custody.end_lease();
        undone
    }

    fn renew(&self) -> Result<()> {
        let lifetime = (!self.leased.is_empty()).then_some(LEASE);
        let request = Request::Tune { tuning: self.leased.clone(), lifetime };
        socket::ask(&self.custody.run_dir, &request).map(drop)
    }

    fn expected(&self) -> Result<Option<Tunables>> {
        let tried = self.first.tuning.map(|configured| configured.with(self.leased.clone()));
        tried.transpose().map_err(|problem| anyhow!(problem))
    }
}

impl Node for Running<'_> {
    type Reading = (Status, Instant);

    fn set(&mut self, changes: &[Candidate]) -> Result<()> {
        self.custody.undo(&|_| {})?;
        let mut alterations = Vec::new();
        self.leased.clear();
        for Candidate { scope, setting: name, old, new } in changes {
            if *scope == Scope::Tuning {
                self.leased.insert(name.clone(), serde_json::from_str(new)?);
            } else if let Some(setting) = self.settings.iter().find(|one| one.name == *name) {
                ensure!(setting.value()? == *old, "something else has changed {name}");
                alterations.extend(setting.alterations(new)?);
            }
        }
        self.renew()?;
        self.custody.make(alterations)
    }

    fn read_after(&mut self, wait: Duration) -> Result<Self::Reading> {
        std::thread::sleep(wait);
        let (status, at) = (socket::status(&self.custody.run_dir)?, Instant::now());
        ensure!(status.pid == self.first.pid, "viplane was restarted");
        ensure!(!status.paused, "viplane was paused");
        ensure!(status.config_hash == self.first.config_hash, "viplane's config was changed");
        ensure!(
            status.tuning == self.expected()?,
            "viplane was reloaded, or the trial's lease ran out"
        );
        if !self.leased.is_empty() {
            self.renew()?;
        }
        Ok((status, at))
    }

    fn between((before, began): &Self::Reading, (after, ended): &Self::Reading) -> Slot {
        slot_between(before, after, *ended - *began)
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
