//! Where peers are: the cluster's switches, from Slurm, Kubernetes or groups of prefixes.
//!
//! Each reader fills a `Draft`, which checks the whole and becomes a graph without cycles. It is
//! not a tree, because a fat tree lists each leaf under several spines. Names stay names here:
//! whoever asks for tiers brings their addresses.

mod blocks;
mod draft;
mod files;
mod hostlist;
mod kubernetes;
mod labels;
mod locate;
mod routes;
mod settings;
mod slurm_conf;
mod slurm_lines;
mod slurm_yaml;
mod tiers;
mod yaml;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Config, ConfigError, Rate};
use draft::Draft;
pub(super) use draft::Place;
use files::Reader;
pub use hostlist::fold as fold_hostlist;
pub use locate::{Addresses, Identity, Spot};
pub use routes::Routes;
pub use settings::MAX_UPLINKS;
pub(super) use settings::{PeerGroup, TopologySettings};
pub use tiers::{MAX_TIER_PEERS, MAX_TIERS, Tiers};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    switches: Vec<Switch>,
    nodes: Vec<Node>,
    own_node: Option<String>,
    domain: String,
    uplinks: BTreeMap<u8, Rate>,
}

/// Or a block, a ring or a group. The numbers are indices into the topology's lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Switch {
    pub name: String,
    pub parents: Vec<usize>,
    pub children: Vec<usize>,
    pub nodes: Vec<usize>,
    pub prefixes: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    switch: usize,
    /// Where the file gives them. Else the name must be resolved.
    addresses: Option<Vec<IpAddr>>,
}

impl Topology {
    /// Of a topology file, or of a config, which may have none.
    pub fn load(file: &Path) -> Result<Option<Arc<Self>>, ConfigError> {
        let mut reader = Reader::default();
        let text = reader.read(file).map_err(|problem| ConfigError::new(file, None, problem))?;
        if files::is_config(file, &text) {
            return Config::load(file, true).map(|config| config.topology);
        }
        let mut draft = Draft::default();
        reader.fill(&mut draft, file, &text, None)?;
        draft.finish().map(|topology| Some(topology.into()))
    }

    pub fn switches(&self) -> &[Switch] {
        &self.switches
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// By the tier that each leads to.
    pub fn uplinks(&self) -> &BTreeMap<u8, Rate> {
        &self.uplinks
    }

    /// With the domain added.
    pub fn names_to_resolve(&self) -> Vec<String> {
        let unknown = self.nodes.iter().filter(|node| node.addresses.is_none());
        unknown.map(|node| self.full_name(node).into_owned()).collect()
    }

    fn full_name<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        match self.domain.as_str() {
            "" => node.name.as_str().into(),
            domain => format!("{}{domain}", node.name).into(),
        }
    }
}
