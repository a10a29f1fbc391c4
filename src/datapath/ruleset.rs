//! Writes the part of a classifier that lies in arrays: signatures, stacks and selectors.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::intf;
use super::mapped::MappedArray;
use crate::policy::{Classifier, MAX_NAME_STATES, Opening, Protocol, Rule, StackTable};

pub(super) struct Rulesets {
    pub rulesets: MappedArray<intf::ruleset>,
    pub names: MappedArray<intf::name_state>,
}

impl Rulesets {
    /// No program may be reading this bank.
    pub fn write(&self, bank: usize, classifier: &Classifier) {
        let Classifier { rules, stacks, trust, placement } = classifier;
        let mut set = intf::ruleset {
            rule_count: rules.rules.len() as u32,
            selector_count: rules.selectors.len() as u8,
            rules_name_owners: (rules.rules.iter().any(Rule::names_owner)
                || placement.names_owners())
            .into(),
            trust_names_owners: trust.names_owners().into(),
            trust_names_peers: (!trust.peer.is_empty()).into(),
            ..Default::default()
        };
        for (to, from) in set.selectors.iter_mut().zip(&rules.selectors) {
            *to = intf::selector { mark_mask: from.mark_mask, dscp_mask: from.dscp_mask.into() };
        }
        add_stacks(&mut set, stacks);
        self.rulesets.write(bank, 0, set);

        for (number, state) in stacks.names.iter().enumerate() {
            let state = intf::name_state { stack: state.stack.0, pad: 0, next: state.next };
            self.names.write(bank * MAX_NAME_STATES + number, 0, state);
        }
    }
}

fn add_stacks(set: &mut intf::ruleset, table: &StackTable) {
    for (to, stack) in set.stacks.iter_mut().zip(&table.stacks) {
        *to = intf::stack_lane { stack: stack.id.0, lane: stack.lane as u32 };
    }
    for (to, &(port, stack)) in set.ports.iter_mut().zip(&table.ports) {
        *to = intf::stack_port { stack: stack.0, port: port.into() };
    }
    for (number, opening) in table.openings.iter().enumerate() {
        add_opening(set, number, opening);
    }

    let mut hasher = DefaultHasher::new();
    table.openings.hash(&mut hasher);
    set.signature_stamp = hasher.finish() as u32;
}

fn add_opening(set: &mut intf::ruleset, number: usize, opening: &Opening) {
    let bit = 1 << number;
    set.signature_stacks[number] = opening.stack.0;
    if opening.protocol == Protocol::UDP {
        set.for_udp |= bit;
    } else {
        set.for_tcp |= bit;
        set.for_tcp_midway |= if opening.is_telling() { bit } else { 0 };
    }
    set.ended_by[opening.pattern.len() - 1..].iter_mut().for_each(|ended| *ended |= bit);
    for (offset, allowing) in set.allowing.iter_mut().enumerate() {
        let values = opening.pattern.get(offset).cloned().unwrap_or(0..=u8::MAX);
        values.for_each(|value| allowing[usize::from(value)] |= bit);
    }
}
