//! Finds this node's and its peers' places in the topology. Names are resolved on a thread of their
//! own, so that a slow or absent name server holds up nothing.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::flow_watch::repeat;
use super::locked;
use super::service::Service;
use crate::control::context::Layout;
use crate::host::resolver::{own_addresses, resolve_all};
use crate::policy::{Addresses, Identity, Tiers};
use crate::report::{Event, TopologyStatus, Warning};

/// Names are placed in rounds of this length, so that the first need not wait for the last.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(300);
const REFRESH_AFTER: Duration = Duration::from_secs(3600);
const NAMES_SHOWN: usize = 3;

pub struct TopologyWatch {
    known: Mutex<Known>,
    status: Mutex<Option<TopologyStatus>>,
    wake: (Sender<()>, Receiver<()>),
}

#[derive(Default)]
struct Known {
    addresses: Addresses,
    /// The warnings that have been given, and still hold.
    told: Vec<(Warning, String)>,
}

impl Default for TopologyWatch {
    fn default() -> Self {
        Self { known: Mutex::default(), status: Mutex::default(), wake: bounded(1) }
    }
}

impl TopologyWatch {
    pub fn status(&self) -> Option<TopologyStatus> {
        locked(&self.status).clone()
    }
}

/// Puts a new config's topology and policies in force, with the addresses that are known already.
/// Returns the event that tells of a change.
pub fn follow_config(service: &Service) -> Result<Option<Event>> {
    let (change, _) = place(service, &locked(&service.topology.known).addresses)?;
    // If it is full, a round is due already.
    let _ = service.topology.wake.0.try_send(());
    Ok(change)
}

pub fn run(service: &Service) {
    let (watch, mut wait, mut is_retry) = (&service.topology, REFRESH_AFTER, false);
    repeat(service, || {
        // A thousand nodes that booted together must not ask the name server together for ever.
        is_retry &= watch.wake.1.recv_timeout(wait.mul_f64(0.75 + fastrand::f64() / 2.0)).is_err();
        let topology = service.rulebook.now().config.topology.clone();
        let names = topology.map(|topology| topology.names_to_resolve()).unwrap_or_default();
        let missing = |addresses: &Addresses| -> Vec<String> {
            names.iter().filter(|name| !addresses.contains_key(*name)).cloned().collect()
        };
        let mut asked =
            if is_retry { missing(&locked(&watch.known).addresses) } else { names.clone() };
        fastrand::shuffle(&mut asked);
        let found = resolve_all(&asked, PATIENCE);
        let is_unfinished = !found.is_empty() && found.len() < asked.len();

        // A name that has stopped resolving keeps its last address.
        let mut known = locked(&watch.known);
        let mut old = std::mem::take(&mut known.addresses);
        known.addresses =
            names.iter().filter_map(|name| old.remove_entry(name)).chain(found).collect();
        let ((change, problem), unresolved) =
            (place(service, &known.addresses)?, missing(&known.addresses));
        change.into_iter().for_each(|event| service.output.emit(event));
        is_retry = !unresolved.is_empty() || problem.is_some();
        wait = match (is_retry, is_unfinished) {
            (true, true) => Duration::ZERO,
            (true, false) => RETRY_AFTER,
            (false, _) => REFRESH_AFTER,
        };
        if !wait.is_zero() {
            warn(service, &mut known, problem, &unresolved);
        }
        Ok(())
    });
}

fn warn(service: &Service, known: &mut Known, problem: Option<String>, unresolved: &[String]) {
    let names = (!unresolved.is_empty()).then(|| {
        let (count, some) = (unresolved.len(), unresolved[..unresolved.len().min(NAMES_SHOWN)].join(", "));
        format!("{count} of the topology's names do not resolve, such as {some}: they count as the farthest tier")
    });
    let all = [(Warning::NotInTopology, problem), (Warning::NamesUnresolved, names)];
    let holding: Vec<_> = all.into_iter().filter_map(|(code, said)| Some((code, said?))).collect();
    for (code, message) in holding.iter().filter(|warning| !known.told.contains(warning)) {
        service.output.warn(*code, None, message);
    }
    known.told = holding;
}

/// Returns the event for a change, and why this node is not in the topology, if it is not.
fn place(service: &Service, addresses: &Addresses) -> Result<(Option<Event>, Option<String>)> {
    let config = service.rulebook.now().config;
    let host_name = nix::unistd::gethostname()?.to_string_lossy().into();
    let me = Identity { host_name, addresses: own_addresses() };
    let found = config.topology.as_ref().map(|topology| topology.tiers(&me, addresses));
    let problem = found.as_ref().and_then(|found| found.as_ref().err().cloned());
    let tiers: Tiers = found.and_then(Result::ok).unwrap_or_default();

    let status = config.topology.as_ref().map(|topology| TopologyStatus {
        placed: problem.is_none(),
        peers: tiers.peers.len(),
        farthest_tier: tiers.beyond,
        unresolved: topology
            .names_to_resolve()
            .iter()
            .filter(|name| !addresses.contains_key(*name))
            .count(),
    });
    let layout = Layout {
        farthest_tier: tiers.beyond,
        uplinks: config.topology.iter().flat_map(|topology| topology.uplinks().clone()).collect(),
        policies: config.policies.clone(),
    };
    let has_moved = service.rulebook.place(|placement| placement.tiers = tiers.into())?;
    locked(&service.hints.situation).layout = layout;
    if has_moved {
        service.move_flows();
    }
    let was = std::mem::replace(&mut *locked(&service.topology.status), status.clone());
    let has_changed = has_moved || was != status;
    Ok((has_changed.then(|| Event::TopologyChanged(status.unwrap_or_default())), problem))
}
