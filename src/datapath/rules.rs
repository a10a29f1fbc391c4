//! Writes compiled rules into the kernel. A packet sees the old rules or the new, never a mix.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result};
use ipnet::Ipv6Net;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use plain::Plain;

use super::intf::{self, bytes_of, peer_table};
use super::mapped::MappedArray;
use super::ruleset::Rulesets;
use crate::host::monotonic_nanos;
use crate::policy::{Classifier, Lane, PortPrefix, mapped};

/// The key fields that come before the address, and before the protocol.
const PEER_FIXED_BITS: u32 = 32;
const PORT_FIXED_BITS: u32 = 88;

/// What each trie holds for one bank, so that a change writes only what differs.
#[derive(Default)]
struct Bank {
    peers: BTreeMap<(u32, Ipv6Net), Vec<u32>>,
    ports: BTreeMap<PortPrefix, (u32, Lane)>,
}

pub struct RuleMaps {
    peers: MapHandle,
    ports: MapHandle,
    rulesets: Rulesets,
    shared: MappedArray<intf::shared>,
    generation: u32,
    banks: [Bank; 2],
}

impl RuleMaps {
    pub(super) fn new(
        peers: MapHandle,
        ports: MapHandle,
        rulesets: Rulesets,
        shared: MappedArray<intf::shared>,
    ) -> Self {
        // An adopted flow table holds an earlier run's generations, which ours must not repeat.
        let generation = (monotonic_nanos() / 1000) as u32 >> 1;
        Self { peers, ports, rulesets, shared, generation, banks: Default::default() }
    }

    /// The generation that the next `install` will give its rules. Never 0, which is a new flow's.
    pub fn next_generation(&self) -> u32 {
        self.generation + 1
    }

    pub fn install(&mut self, classifier: &Classifier) -> Result<()> {
        self.prepare(classifier).map(|()| self.commit())
    }

    /// Fills the bank that is not in use. Only now is it changed, because packets may still have
    /// been reading it after the last `commit`.
    pub fn prepare(&mut self, classifier: &Classifier) -> Result<()> {
        self.rulesets.write(self.next_generation() as usize & 1, classifier);
        self.fill_spare(classifier)
    }

    /// Done ahead of time with the rules in force, it leaves the next change little to write.
    pub fn fill_spare(&mut self, classifier: &Classifier) -> Result<()> {
        self.fill(self.next_generation() & 1, classifier)
            .context("cannot write the rules into the kernel")
    }

    /// Puts in force what `prepare` has written.
    pub fn commit(&mut self) {
        self.generation += 1;
        self.shared
            .atomic_u32(0, offset_of!(intf::shared, rule_generation))
            .store(self.generation, Release);
    }

    fn fill(&mut self, bank: u32, classifier: &Classifier) -> Result<()> {
        let (table, written) = (&classifier.rules, &mut self.banks[bank as usize]);
        let trusted = classifier.trust.peer.iter();
        let trusted =
            trusted.map(|peer| ((peer_table::PEERS_TRUSTED.0 + bank, mapped(peer.0)), Vec::new()));
        let scoped = table
            .peers
            .iter()
            .map(|(&net, ids)| ((peer_table::PEERS_OF_RULES.0 + bank, net), ids.clone()));
        let tiers = &classifier.placement.tiers;
        let beyond = (tiers.beyond > 0).then_some((Ipv6Net::default(), tiers.beyond));
        let tiers =
            beyond.into_iter().chain(tiers.peers.iter().map(|(&net, &tier)| (mapped(net), tier)));
        let tiers = tiers
            .map(|(net, tier)| ((peer_table::PEERS_IN_TIERS.0 + bank, net), vec![tier.into()]));
        bring_in_line(
            &self.peers,
            &mut written.peers,
            scoped.chain(trusted).chain(tiers).collect(),
            peer_entry,
        )?;

        let from_end =
            |index: usize| (index.wrapping_sub(table.rules.len()) as u32, table.rules[index].lane);
        let ports = table.ports.iter().map(|(&prefix, &index)| (prefix, from_end(index)));
        bring_in_line(&self.ports, &mut written.ports, ports.collect(), |prefix, &(rule, lane)| {
            (port_key(prefix, bank), intf::rule_match { rule, lane: lane as u32 })
        })
    }
}

/// `written` stays true of the map also if this fails.
fn bring_in_line<K: Ord + Copy, V: PartialEq + Clone, Key: Plain, Value: Plain>(
    map: &MapHandle,
    written: &mut BTreeMap<K, V>,
    wanted: BTreeMap<K, V>,
    entry: impl Fn(&K, &V) -> (Key, Value),
) -> Result<()> {
    let (mut old, mut stale, mut fresh) = (written.iter().peekable(), Vec::new(), Vec::new());
    for new in &wanted {
        stale.extend(std::iter::from_fn(|| old.next_if(|old| old.0 < new.0)).map(|old| *old.0));
        fresh.extend((old.next_if(|old| old.0 == new.0) != Some(new)).then_some(new));
    }
    stale.extend(old.map(|old| *old.0));

    for key in stale {
        map.delete(bytes_of(&entry(&key, &written[&key]).0))?;
        written.remove(&key);
    }
    for (key, value) in fresh {
        let (raw_key, raw_value) = entry(key, value);
        map.update(bytes_of(&raw_key), bytes_of(&raw_value), MapFlags::ANY)?;
        written.insert(*key, value.clone());
    }
    Ok(())
}

#[allow(clippy::ptr_arg, reason = "it is called with the map's own value")]
fn peer_entry(&(bank, net): &(u32, Ipv6Net), ids: &Vec<u32>) -> (intf::peer_key, intf::scopes) {
    let octets = net.addr().octets();
    let key = intf::peer_key {
        prefix_bits: PEER_FIXED_BITS + u32::from(net.prefix_len()),
        bank,
        address: std::array::from_fn(|i| u32::from_ne_bytes(octets.as_chunks().0[i])),
    };
    let mut scopes = intf::scopes::default();
    scopes.ids[..ids.len()].copy_from_slice(ids);
    (key, scopes)
}

fn port_key(prefix: &PortPrefix, bank: u32) -> intf::port_key {
    let [_, protocol, port @ ..] = prefix.bits.to_be_bytes();
    intf::port_key {
        prefix_bits: PORT_FIXED_BITS + u32::from(prefix.len),
        scope: prefix.scope,
        mark: prefix.tags.mark,
        dscp: prefix.tags.dscp,
        selector: prefix.tags.selector,
        bank: bank as u8,
        protocol,
        port,
        ..Default::default()
    }
}
