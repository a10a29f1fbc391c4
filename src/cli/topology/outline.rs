//! The whole topology, as a tree for people and as a list of switches in JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::node_name;
use crate::policy::{Rate, Spot, Switch, Topology, fold_hostlist};
use crate::report::plain;

/// Deeper switches are indented no further, so that a long chain prints in proportion to its size.
const MAX_INDENT: usize = 16;

#[derive(Serialize)]
pub struct Outline<'a> {
    v: u8,
    node: Option<&'a str>,
    /// This node's.
    switch: Option<&'a str>,
    node_count: usize,
    beyond: Option<u8>,
    uplinks_bps: &'a BTreeMap<u8, Rate>,
    switches: Vec<Entry<'a>>,
    unresolved: Vec<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    parents: Vec<&'a str>,
    /// As a hostlist.
    nodes: String,
    node_count: usize,
    peers: Vec<String>,
    tier: Option<u8>,
    #[serde(skip)]
    children: &'a [usize],
}

impl<'a> Outline<'a> {
    pub fn new(topology: &'a Topology, me: Option<Spot>, unresolved: Vec<String>) -> Self {
        let (switches, nodes) = (topology.switches(), topology.nodes());
        let routes = me.map(|me| topology.routes_from(me.switch));
        let entry = |(index, switch): (usize, &'a Switch)| Entry {
            name: &switch.name,
            parents: switch.parents.iter().map(|&parent| &*switches[parent].name).collect(),
            nodes: fold_hostlist(switch.nodes.iter().map(|&node| &*nodes[node].name)),
            node_count: switch.nodes.len(),
            peers: switch.prefixes.iter().map(ToString::to_string).collect(),
            tier: routes.as_ref().map(|routes| routes.tier(index)),
            children: &switch.children,
        };
        Self {
            v: 1,
            node: me.and_then(|me| node_name(topology, me)),
            switch: me.map(|me| &*switches[me.switch].name),
            node_count: nodes.len(),
            beyond: routes.as_ref().map(|routes| routes.beyond()),
            uplinks_bps: topology.uplinks(),
            switches: switches.iter().enumerate().map(entry).collect(),
            unresolved,
        }
    }

    fn line(&self, entry: &Entry) -> String {
        let mut parts = vec![entry.name.to_owned(), entry.nodes.clone(), entry.peers.join(",")];
        if entry.node_count + entry.peers.len() > 0 {
            parts.extend(entry.tier.map(|tier| format!("tier {tier}")));
        }
        if self.switch == Some(entry.name) {
            let name = self.node.map(|name| format!(", {name}")).unwrap_or_default();
            parts.push(format!("<- this node{name}"));
        }
        parts.retain(|part| !part.is_empty());
        plain(&parts.join("  "))
    }
}

impl fmt::Display for Outline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.switches.len();
        let tops = (0..count).rev().filter(|&switch| self.switches[switch].parents.is_empty());
        let mut waiting: Vec<_> = tops.map(|switch| (switch, 0)).collect();
        let mut is_listed = vec![false; count];
        while let Some((switch, depth)) = waiting.pop() {
            let (entry, indent) = (&self.switches[switch], "  ".repeat(MAX_INDENT.min(depth)));
            writeln!(f, "{indent}{}", self.line(entry))?;
            // A switch with several parents is spelled out under one, and named under the others.
            let (listed, new): (Vec<usize>, Vec<usize>) =
                entry.children.iter().partition(|&&child| is_listed[child]);
            if !listed.is_empty() {
                let names = fold_hostlist(listed.iter().map(|&child| self.switches[child].name));
                writeln!(f, "{indent}  also {}", plain(&names))?;
            }
            for &child in new.iter().rev() {
                is_listed[child] = true;
                waiting.push((child, depth + 1));
            }
        }
        writeln!(f, "\nnodes: {}, switches: {count}", self.node_count)?;
        if let Some(beyond) = self.beyond {
            writeln!(f, "every other peer: tier {beyond}")?;
        }
        let uplink = |(tier, rate)| writeln!(f, "uplink to tier {tier}: {rate}");
        self.uplinks_bps.iter().try_for_each(uplink)
    }
}
