//! Writes compiled rules into the kernel. A packet sees the old rules or the new, never a mix.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use super::intf::{self, bytes_of, peer_table};
use super::mapped::MappedArray;
use super::ruleset::Rulesets;
use crate::host::monotonic_nanos;
use crate::policy::{Classifier, mapped};

/// The key fields that come before the address, and before the protocol.
const PEER_FIXED_BITS: u32 = 32;
const PORT_FIXED_BITS: u32 = 88;

#[derive(Default)]
struct Bank {
    peers: Vec<intf::peer_key>,
    ports: Vec<intf::port_key>,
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

    /// Fills the bank that is not in use. Only now is it cleared, because packets may still have
    /// been reading it after the last `commit`.
    pub fn prepare(&mut self, classifier: &Classifier) -> Result<()> {
        let bank = self.next_generation() & 1;
        self.rulesets.write(bank as usize, classifier);
        self.fill(bank, classifier).context("cannot write the rules into the kernel")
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
        while let Some(key) = written.peers.pop() {
            self.peers.delete(bytes_of(&key))?;
        }
        while let Some(key) = written.ports.pop() {
            self.ports.delete(bytes_of(&key))?;
        }

        let trusted: BTreeSet<_> =
            classifier.trust.peer.iter().map(|peer| mapped(peer.0)).collect();
        let trusted = trusted.iter().map(|net| (peer_table::PEERS_TRUSTED, net, &[][..]));
        let scoped =
            table.peers.iter().map(|(net, ids)| (peer_table::PEERS_OF_RULES, net, &ids[..]));
        for (purpose, net, ids) in scoped.chain(trusted) {
            let octets = net.addr().octets();
            let key = intf::peer_key {
                prefix_bits: PEER_FIXED_BITS + u32::from(net.prefix_len()),
                bank: purpose.0 + bank,
                address: std::array::from_fn(|i| u32::from_ne_bytes(octets.as_chunks().0[i])),
            };
            let mut scopes = intf::scopes::default();
            scopes.ids[..ids.len()].copy_from_slice(ids);
            self.peers.update(bytes_of(&key), bytes_of(&scopes), MapFlags::ANY)?;
            written.peers.push(key);
        }
        for (prefix, &index) in &table.ports {
            let [_, protocol, port @ ..] = prefix.bits.to_be_bytes();
            let key = intf::port_key {
                prefix_bits: PORT_FIXED_BITS + u32::from(prefix.len),
                scope: prefix.scope,
                mark: prefix.tags.mark,
                dscp: prefix.tags.dscp,
                selector: prefix.tags.selector,
                bank: bank as u8,
                protocol,
                port,
                ..Default::default()
            };
            let found =
                intf::rule_match { rule: index as u32 + 1, lane: table.rules[index].lane as u32 };
            self.ports.update(bytes_of(&key), bytes_of(&found), MapFlags::ANY)?;
            written.ports.push(key);
        }
        Ok(())
    }
}
