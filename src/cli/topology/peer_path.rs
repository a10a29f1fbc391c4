//! The way from this node to one peer.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::node_name;
use crate::policy::{Rate, Spot, Topology};
use crate::report::plain;

#[derive(Serialize)]
pub struct PeerPath<'a> {
    v: u8,
    node: Option<&'a str>,
    peer: &'a str,
    /// Whether the topology has the peer.
    known: bool,
    tier: u8,
    /// The switches, or none if no way is known.
    path: Vec<&'a str>,
    uplinks_bps: BTreeMap<u8, Rate>,
    unresolved: Vec<String>,
}

impl<'a> PeerPath<'a> {
    pub fn new(
        topology: &'a Topology,
        me: Spot,
        peer: &'a str,
        spot: Option<Spot>,
        unresolved: Vec<String>,
    ) -> Self {
        let routes = topology.routes_from(me.switch);
        let tier = spot.map_or(routes.beyond(), |spot| routes.tier(spot.switch));
        let path = spot.and_then(|spot| routes.path(spot.switch)).unwrap_or_default();
        Self {
            v: 1,
            node: node_name(topology, me),
            peer: spot.and_then(|spot| node_name(topology, spot)).unwrap_or(peer),
            known: spot.is_some(),
            tier,
            path: path.into_iter().map(|switch| &*topology.switches()[switch].name).collect(),
            uplinks_bps: topology.uplinks().range(..=tier).map(|(&to, &rate)| (to, rate)).collect(),
            unresolved,
        }
    }
}

impl fmt::Display for PeerPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, peer) = (self.node.unwrap_or("this node"), self.peer);
        let way = match (self.known, self.path.is_empty()) {
            (false, _) => format!("{peer} is not in the topology"),
            (true, true) => format!("no switch joins {node} and {peer}"),
            (true, false) => format!("{node} > {} > {peer}", self.path.join(" > ")),
        };
        writeln!(f, "{}\ntier {}", plain(&way), self.tier)?;
        let uplink = |(tier, rate)| writeln!(f, "uplink to tier {tier}: {rate}");
        self.uplinks_bps.iter().try_for_each(uplink)
    }
}
