//! Controller settings on trial. They are leased, so the config's come back if their client dies.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Map, Value};

use super::locked;
use super::service::Service;
use super::socket::Lifetime;
use crate::failure::Kind;
use crate::policy::Tunables;
use crate::report::Event;

#[derive(Default)]
pub struct Tuning {
    /// Held through every change of the config, so that the devices hear of them in order.
    lease: Mutex<Option<Lease>>,
    /// For the status, which must not wait for a reload.
    on_trial: AtomicBool,
}

pub struct Lease {
    configured: Tunables,
    ends: Instant,
}

impl Tuning {
    pub fn is_on_trial(&self) -> bool {
        self.on_trial.load(Relaxed)
    }

    /// Takes the place of an earlier lease. With no lifetime, it only ends that.
    pub fn lease(
        &self,
        service: &Service,
        changes: Map<String, Value>,
        lifetime: Option<Lifetime>,
    ) -> Result<()> {
        if lifetime.is_none() && !changes.is_empty() {
            return Err(Kind::Usage.error("settings on trial need a lifetime"));
        }
        let mut turn = self.wait_for_turn();
        let configured = match &*turn {
            Some(lease) => lease.configured,
            None => service.rulebook.now().config.tunables,
        };
        let tried = configured.with(changes).map_err(|problem| Kind::Usage.error(problem))?;
        let lease =
            lifetime.map(|Lifetime(time)| Lease { configured, ends: Instant::now() + time });
        self.replace(&mut turn, lease);
        put_in_force(service, tried, turn.is_some());
        Ok(())
    }

    /// It never waits for a reload, so call it often.
    pub fn expire(&self, service: &Service) {
        let Ok(mut turn) = self.lease.try_lock() else { return };
        if let Some(ended) = turn.take_if(|lease| lease.ends <= Instant::now()) {
            put_in_force(service, ended.configured, false);
            self.replace(&mut turn, None);
        }
    }

    pub fn wait_for_turn(&self) -> MutexGuard<'_, Option<Lease>> {
        locked(&self.lease)
    }

    pub fn replace(&self, turn: &mut Option<Lease>, lease: Option<Lease>) {
        self.on_trial.store(lease.is_some(), Relaxed);
        *turn = lease;
    }
}

fn put_in_force(service: &Service, tunables: Tunables, on_trial: bool) {
    if service.rulebook.now().config.tunables == tunables {
        return;
    }
    let config = service.rulebook.retune(tunables);
    for device in locked(&service.devices).iter_mut() {
        device.reconfigure(&config, device.stated_link());
    }
    service.output.emit(Event::TuningChanged { tuning: tunables, on_trial });
}
