//! Compiles ordered rules into tables for longest-prefix lookups.
//!
//! Each distinct peer prefix is a scope. An address maps to all the scopes that contain it, and
//! within a scope, (protocol, port) maps to a rule. A longest-prefix lookup would let a narrow
//! later rule beat a wide earlier one, so each entry holds the earliest rule among its own and
//! those of the prefixes that contain it. The tables grow with the rules, not with their product.
//!
//! A scope is further split by tags. The bits of the mark and DSCP that a rule looks at are its
//! selector, and the kernel tries each selector in turn. Rules that name an owner are left out.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use ipnet::{IpNet, Ipv6Net};

use super::rule::PortRange;
use super::tags::Mark;
use super::{Dscp, Protocol, Rule};

pub const MAX_SCOPE_DEPTH: usize = 8;
pub const MAX_SELECTORS: usize = 8;
/// For each of the two tables.
pub const MAX_RULE_ENTRIES: usize = 262_144;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    pub mark_mask: u32,
    pub dscp_mask: u8,
}

/// What a selector, known by its index, must see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tags {
    pub selector: u8,
    pub mark: u32,
    pub dscp: u8,
}

/// The leading `len` bits of a protocol number followed by a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortPrefix {
    pub scope: u32,
    pub tags: Tags,
    pub bits: u32,
    pub len: u8,
}

impl PortPrefix {
    const PROTOCOL_BITS: u8 = 8;
    const ALL_BITS: u8 = 24;

    fn shortened(self, len: u8) -> Self {
        let dropped = Self::ALL_BITS - len;
        Self { bits: self.bits >> dropped << dropped, len, ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleTable {
    pub rules: Vec<Rule>,
    /// IPv4 prefixes are mapped into IPv6. Scopes are counted from 1.
    pub peers: BTreeMap<Ipv6Net, Vec<u32>>,
    /// Values are indexes into `rules`.
    pub ports: BTreeMap<PortPrefix, usize>,
    pub selectors: Vec<Selector>,
}

/// One family's `::/0` must not take in the other, so "any peer" and IPv6 prefixes are kept apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Any,
    Peer(IpNet),
}

impl RuleTable {
    /// An error names the rule that went past a limit.
    pub fn compile(rules: Vec<Rule>) -> Result<Self, (usize, String)> {
        let mut scopes: BTreeMap<Scope, (u32, usize)> = BTreeMap::new();
        let mut own: BTreeMap<PortPrefix, usize> = BTreeMap::new();
        let mut selectors = Vec::new();
        // From the last rule, so that one added at the head leaves the other entries as they are.
        for (index, rule) in rules.iter().enumerate().rev().filter(|(_, rule)| !rule.names_owner())
        {
            for scope in scopes_of(rule) {
                let next = scopes.len() as u32 + 1;
                scopes.entry(scope).or_insert((next, index)).1 = index;
            }
        }
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.names_owner()) {
            let too_many = || {
                let problem = format!("the rules need more than {MAX_RULE_ENTRIES} table entries");
                (index, problem + ": use wider prefixes and port ranges")
            };
            let all_tags = tags_of(rule, &mut selectors).map_err(|problem| (index, problem))?;
            for (id, _) in scopes_of(rule).map(|scope| scopes[&scope]) {
                for prefix in all_tags.iter().flat_map(|&tags| port_prefixes(rule, id, tags)) {
                    own.entry(prefix).or_insert(index);
                    if own.len() >= MAX_RULE_ENTRIES {
                        return Err(too_many());
                    }
                }
            }
        }

        inherit_earlier_rules(&mut own);
        Ok(Self { peers: peer_table(&scopes)?, ports: own, selectors, rules })
    }
}

fn scopes_of(rule: &Rule) -> impl Iterator<Item = Scope> {
    rule.peer
        .iter()
        .map(|peer| Scope::Peer(peer.0))
        .chain(rule.peer.is_empty().then_some(Scope::Any))
}

/// In this order, a prefix comes just before those that it contains.
fn inherit_earlier_rules(ports: &mut BTreeMap<PortPrefix, usize>) {
    let mut containing: Vec<(PortPrefix, usize)> = Vec::new();
    for (&prefix, rule) in ports {
        while containing.pop_if(|(wider, _)| prefix.shortened(wider.len) != *wider).is_some() {}
        *rule = containing.last().map_or(*rule, |&(_, wider)| wider.min(*rule));
        containing.push((prefix, *rule));
    }
}

/// Adds the selectors that the rule is the first to need.
fn tags_of(rule: &Rule, selectors: &mut Vec<Selector>) -> Result<Vec<Tags>, String> {
    let marks = if rule.mark.is_empty() { &[Mark::ANY] } else { &rule.mark[..] };
    let (dscps, dscp_mask) = match &rule.dscp[..] {
        [] => (&[Dscp(0)][..], 0),
        named => (named, u8::MAX),
    };
    let mut tags = Vec::new();
    for &Mark { value: mark, mask: mark_mask } in marks {
        let wanted = Selector { mark_mask, dscp_mask };
        let index = selectors.iter().position(|&known| known == wanted).unwrap_or(selectors.len());
        if index == MAX_SELECTORS {
            return Err(format!(
                "the rules combine mark masks and DSCP in more than {MAX_SELECTORS} ways: use fewer masks"
            ));
        }
        selectors.extend((index == selectors.len()).then_some(wanted));
        tags.extend(dscps.iter().map(|&Dscp(dscp)| Tags { selector: index as u8, mark, dscp }));
    }
    Ok(tags)
}

fn peer_table(
    scopes: &BTreeMap<Scope, (u32, usize)>,
) -> Result<BTreeMap<Ipv6Net, Vec<u32>>, (usize, String)> {
    let any = scopes.get(&Scope::Any).map(|&(id, _)| id);
    let mut table = BTreeMap::new();
    if !scopes.is_empty() {
        for everyone in [IpNet::default(), IpNet::V6(Ipv6Net::default())] {
            table.insert(mapped(everyone), Vec::from_iter(any));
        }
    }
    // These too come just before those that they contain.
    let mut containing: Vec<(IpNet, u32)> = Vec::new();
    for (scope, &(id, rule)) in scopes {
        let &Scope::Peer(net) = scope else { continue };
        while containing.pop_if(|(wider, _)| !wider.contains(&net)).is_some() {}
        containing.push((net, id));
        let ids: Vec<u32> = containing.iter().map(|&(_, id)| id).chain(any).collect();
        if ids.len() > MAX_SCOPE_DEPTH {
            let depth = MAX_SCOPE_DEPTH - 1;
            return Err((rule, format!("{net} lies inside more than {depth} other rules' peers")));
        }
        table.insert(mapped(net), ids);
    }
    Ok(table)
}

pub fn mapped(net: IpNet) -> Ipv6Net {
    const MAPPED_PREFIX_BITS: u8 = (Ipv6Addr::BITS - u32::BITS) as u8;
    match net {
        IpNet::V6(net) => net,
        IpNet::V4(net) => {
            Ipv6Net::new_assert(net.addr().to_ipv6_mapped(), MAPPED_PREFIX_BITS + net.prefix_len())
        }
    }
}

fn port_prefixes(rule: &Rule, scope: u32, tags: Tags) -> Vec<PortPrefix> {
    let protocols = match (rule.protocol.as_slice(), rule.port.is_empty()) {
        ([], true) => return vec![PortPrefix { scope, tags, bits: 0, len: 0 }],
        ([], false) => &Protocol::WITH_PORTS,
        (named, _) => named,
    };
    let blocks: Vec<(u32, u8)> = match rule.port.as_slice() {
        [] => vec![(0, 0)],
        ranges => ranges.iter().flat_map(aligned_blocks).collect(),
    };
    let with_protocol = |&Protocol(number)| {
        blocks.iter().map(move |&(port, len)| PortPrefix {
            scope,
            tags,
            bits: u32::from(number) << u16::BITS | port,
            len: PortPrefix::PROTOCOL_BITS + len,
        })
    };
    protocols.iter().flat_map(with_protocol).collect()
}

/// Covers a range with the fewest prefixes, each as its first port and its length in bits.
fn aligned_blocks(range: &PortRange) -> Vec<(u32, u8)> {
    let (mut port, end) = (u32::from(range.first), u32::from(range.last) + 1);
    let mut blocks = Vec::new();
    while port < end {
        let free_bits = port.trailing_zeros().min((end - port).ilog2());
        blocks.push((port, (u16::BITS - free_bits) as u8));
        port += 1 << free_bits;
    }
    blocks
}
