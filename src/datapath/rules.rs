//! Writes compiled rules into the kernel. A packet sees the old rules or the new, never a mix.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use super::intf::{self, bytes_of};
use super::mapped::MappedArray;
use crate::host::monotonic_nanos;
use crate::policy::RuleTable;

/// The key fields that come before the address, and before the protocol.
const PEER_FIXED_BITS: u32 = 32;
const PORT_FIXED_BITS: u32 = 40;

#[derive(Default)]
struct Bank {
    peers: Vec<intf::peer_key>,
    ports: Vec<intf::port_key>,
}

pub struct RuleMaps {
    peers: MapHandle,
    ports: MapHandle,
    shared: MappedArray<intf::shared>,
    generation: u32,
    banks: [Bank; 2],
}

impl RuleMaps {
    pub(super) fn new(
        peers: MapHandle,
        ports: MapHandle,
        shared: MappedArray<intf::shared>,
    ) -> Self {
        // An adopted flow table holds an earlier run's generations, which ours must not repeat.
        let generation = (monotonic_nanos() / 1000) as u32 >> 1;
        Self { peers, ports, shared, generation, banks: Default::default() }
    }

    /// The generation that the next `install` will give its rules. Never 0, which is a new flow's.
    pub fn next_generation(&self) -> u32 {
        self.generation + 1
    }

    /// The old rules are cleared only at the next call, because a packet may still be reading them.
    pub fn install(&mut self, table: &RuleTable) -> Result<()> {
        let generation = self.next_generation();
        self.fill(generation & 1, table).context("cannot write the rules into the kernel")?;
        self.generation = generation;
        self.shared
            .atomic_u32(0, offset_of!(intf::shared, rule_generation))
            .store(generation, Release);
        Ok(())
    }

    fn fill(&mut self, bank: u32, table: &RuleTable) -> Result<()> {
        let written = &mut self.banks[bank as usize];
        while let Some(key) = written.peers.pop() {
            self.peers.delete(bytes_of(&key))?;
        }
        while let Some(key) = written.ports.pop() {
            self.ports.delete(bytes_of(&key))?;
        }

        for (net, ids) in &table.peers {
            let octets = net.addr().octets();
            let key = intf::peer_key {
                prefix_bits: PEER_FIXED_BITS + u32::from(net.prefix_len()),
                bank,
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
                bank: bank as u8,
                protocol,
                port,
            };
            let found =
                intf::rule_match { rule: index as u32 + 1, lane: table.rules[index].lane as u32 };
            self.ports.update(bytes_of(&key), bytes_of(&found), MapFlags::ANY)?;
            written.ports.push(key);
        }
        Ok(())
    }
}
