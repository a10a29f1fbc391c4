//! Finds this node and its peers in the topology, by name or by address.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Topology;

/// Of the names that `Topology::names_to_resolve` gives.
pub type Addresses = HashMap<String, Vec<IpAddr>>;

/// What this node knows of itself.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub host_name: String,
    pub addresses: Vec<IpAddr>,
}

/// Indices into the topology's switches and nodes. A peer in a group's prefix is no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub switch: usize,
    pub node: Option<usize>,
}

impl Topology {
    /// The error says what to set.
    pub fn find_me(&self, me: &Identity, addresses: &Addresses) -> Result<Spot, String> {
        if let Some(node) = &self.own_node {
            return self.find(node, addresses).ok_or_else(|| {
                format!("this node, {node:?}, is not in the topology: set node in [topology] to a node, a group or an address that is")
            });
        }
        let found =
            self.find_host(&me.host_name).or_else(|| self.find_any(&me.addresses, addresses));
        found.ok_or_else(|| {
            format!(
                "this node is not in the topology, as {:?} or by any of its addresses: set node in [topology] to its name there",
                me.host_name
            )
        })
    }

    /// By an address, or by the name of a node, a group or a switch.
    pub fn find(&self, name: &str, addresses: &Addresses) -> Option<Spot> {
        if let Ok(address) = name.parse() {
            return self.find_any(&[address], addresses);
        }
        self.find_host(name).or_else(|| {
            let switch = self.switches.iter().position(|switch| switch.name == name)?;
            Some(Spot { switch, node: None })
        })
    }

    /// By the longest prefix that holds one of the `wanted`.
    pub fn find_any(&self, wanted: &[IpAddr], addresses: &Addresses) -> Option<Spot> {
        let holds =
            |net: &IpNet| wanted.iter().any(|address| net.contains(&address.to_canonical()));
        let fitting = self.members(addresses).filter(|(net, _)| holds(net));
        fitting.min_by_key(|(net, _)| Reverse(net.prefix_len())).map(|(_, spot)| spot)
    }

    fn find_host(&self, name: &str) -> Option<Spot> {
        let short = name.split('.').next().unwrap_or_default();
        let by = |is_it: &dyn Fn(&super::Node) -> bool| self.nodes.iter().position(is_it);
        let node = by(&|node| node.name == name)
            .or_else(|| by(&|node| node.name.eq_ignore_ascii_case(name)))
            .or_else(|| by(&|node| self.full_name(node).eq_ignore_ascii_case(name)))
            .or_else(|| by(&|node| node.name.eq_ignore_ascii_case(short)))?;
        Some(Spot { switch: self.nodes[node].switch, node: Some(node) })
    }

    /// Of two equal prefixes the first counts, so a group wins over a node's address.
    pub(super) fn members<'a>(
        &'a self,
        addresses: &'a Addresses,
    ) -> impl Iterator<Item = (IpNet, Spot)> {
        let groups = self.switches.iter().enumerate().flat_map(|(switch, group)| {
            group.prefixes.iter().map(move |&net| (net, Spot { switch, node: None }))
        });
        let nodes = self.nodes.iter().enumerate().flat_map(move |(index, node)| {
            let spot = Spot { switch: node.switch, node: Some(index) };
            let known = node.addresses.as_ref().or_else(|| addresses.get(&*self.full_name(node)));
            known.into_iter().flatten().map(move |address| (address.to_canonical().into(), spot))
        });
        groups.chain(nodes)
    }
}
