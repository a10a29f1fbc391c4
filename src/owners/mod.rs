//! Finds the process behind a flow, in /proc, and works out what that means for its lane.
//!
//! This needs no hook in any cgroup, and so works alike for sockets that were opened, accepted or
//! there before the daemon, and for those in a container's network namespace.

mod job;
mod namespaces;
mod process;
mod sockets;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use anyhow::Result;

use crate::datapath::{Flow, FlowTable, JobTie, OwnerAnswer};
use crate::policy::{Classifier, Owner, Protocol};
use job::PortRange;
use namespaces::Namespaces;

#[derive(Clone, Debug)]
pub struct Found {
    pub owner: Option<Owner>,
    job_tie: JobTie,
    /// Otherwise the connection waits to be accepted, and the owner is its listener's.
    is_final: bool,
}

impl Found {
    /// For a flow whose socket is not on this machine.
    pub fn nobody(flow: &Flow) -> Self {
        Self { owner: None, job_tie: job::tie_of_stranger(flow, &PortRange::USUAL), is_final: true }
    }
}

/// One for each flow. All that cannot be read counts as not found.
pub fn find(flows: &[Flow]) -> Vec<Found> {
    let (namespaces, ports) = (Namespaces::new(), PortRange::of_this_host());
    let places: Vec<_> = flows.iter().map(|flow| namespaces.locate(&flow.id())).collect();
    let inodes: HashSet<u64> = places.iter().flatten().map(|place| place.socket.inode).collect();
    let holders = process::holders(inodes, namespaces.likely_holders());

    let found = |(flow, place): (&Flow, Option<namespaces::Place<'_>>)| {
        let holder = place.as_ref().and_then(|place| holders.get(&place.socket.inode));
        let uid = place.as_ref().map(|place| place.socket.uid);
        let identity = || holder.map(|holder| holder.identity.clone()).unwrap_or_default();
        Found {
            owner: uid.map(|uid| Owner { uid, ..identity() }),
            is_final: place.as_ref().is_none_or(|place| !place.awaits_accept),
            job_tie: match holder.zip(place) {
                Some((holder, place)) => job::tie(flow, holder, &place, &ports),
                None => job::tie_of_stranger(flow, &ports),
            },
        }
    };
    flows.iter().zip(places).map(found).collect()
}

/// The local address and the owner of this namespace's connections that look like a job's.
/// `wanted` is given both addresses.
pub fn job_connections(wanted: impl Fn(IpAddr, IpAddr) -> bool) -> Vec<(IpAddr, Owner)> {
    let Ok(myself) = procfs::process::Process::myself() else { return Vec::new() };
    let (sockets, ports) =
        (sockets::Sockets::read(&myself, Protocol::TCP), PortRange::of_this_host());
    let is_candidate = |socket: &&sockets::Socket| {
        socket.inode != 0
            && ports.may_join_ranks(socket)
            && wanted(socket.local.ip(), socket.remote.ip())
    };
    let candidates: Vec<_> = sockets.all_connected().filter(is_candidate).collect();
    let holders =
        process::holders(candidates.iter().map(|socket| socket.inode).collect(), Vec::new());
    let in_job = |socket: &sockets::Socket| {
        let holder =
            holders.get(&socket.inode).filter(|holder| holder.maps_collective_library())?;
        Some((socket.local.ip(), holder.identity.clone()))
    };
    candidates.into_iter().filter_map(in_job).collect()
}

/// Writes what was found into the flows. `classifier` is that of `generation`.
pub fn tell(
    table: &FlowTable,
    (generation, classifier): (u32, &Classifier),
    flows: &[Flow],
    found: &[Found],
) -> Result<()> {
    let rules = &classifier.rules.rules;
    let mut rules_of: HashMap<&Owner, Vec<usize>> = HashMap::new();
    // A socket that has closed has no owner left, and keeps the one that it had.
    for (flow, found) in flows.iter().zip(found).filter(|(flow, _)| !flow.is_closed()) {
        let rule = found.owner.as_ref().and_then(|owner| {
            let fits =
                |&index: &usize| rules[index].names_owner() && rules[index].fits_owner(owner);
            let own =
                rules_of.entry(owner).or_insert_with(|| (0..rules.len()).filter(fits).collect());
            own.iter().copied().find(|&index| rules[index].fits(&flow.subject()))
        });
        let answer = OwnerAnswer {
            rule: rule.map(|index| (index, rules[index].lane)),
            is_trusted: classifier.trust.allows(found.owner.as_ref()),
            job_tie: found.job_tie,
            job: classifier.placement.jobs.slot_of(found.owner.as_ref()),
            is_final: found.is_final,
        };
        table.update(flow, generation, Some(answer))?;
    }
    Ok(())
}
