//! The config's `[topology]` table, and the topology that it describes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::draft::{Draft, Place};
use super::files::Reader;
use super::{MAX_TIERS, Topology};
use crate::policy::list::{OneOrMore, one_or_more};
use crate::policy::{Config, ConfigError, Peer, Rate, deserialize_from_str};

pub const MAX_UPLINKS: usize = 3;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TopologySettings {
    /// Slurm's topology.conf or topology.yaml, or what `kubectl get nodes -o json` prints
    file: Option<PathBuf>,
    /// Which topology of a topology.yaml [default: the cluster's default, else the first]
    name: Option<String>,
    /// This node [default: its host name, else any of its addresses]
    node: Option<String>,
    /// Added to each name before it is resolved
    domain: Option<String>,
    /// For a tier from 1 to 7, the rate of the uplink that leads to it
    #[schemars(with = "BTreeMap<String, UplinkRate>")]
    #[schemars(extend("maxProperties" = MAX_UPLINKS, "propertyNames" = { "pattern": "^[1-7]$" }))]
    uplinks: BTreeMap<UplinkTier, UplinkRate>,
    #[schemars(with = "Vec<PeerGroup>")]
    pub group: Vec<Spanned<PeerGroup>>,
}

/// A switch, or more peers for one that the file has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PeerGroup {
    name: String,
    /// Another group, or a switch of the file
    parent: Option<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<Peer>")]
    peer: Vec<Peer>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UplinkTier(u8);

impl FromStr for UplinkTier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_tier = |&tier: &u8| text.len() == 1 && (1..MAX_TIERS).contains(&tier.into());
        text.parse().ok().filter(is_tier).map(Self).ok_or_else(|| {
            format!("{text:?} is not a tier that an uplink leads to: use 1 to {}", MAX_TIERS - 1)
        })
    }
}

struct UplinkRate(Rate);

impl FromStr for UplinkRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

deserialize_from_str!(UplinkTier, "a tier", with no schema);
deserialize_from_str!(UplinkRate, "a rate such as \"400gbit\"");

impl TopologySettings {
    pub fn names_a_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn check(&self, has_groups: bool) -> Result<(), (&'static str, String)> {
        let in_host_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let needs_peers = self.node.is_some() || self.domain.is_some() || !self.uplinks.is_empty();
        if self.uplinks.len() > MAX_UPLINKS {
            Err((
                "topology.uplinks",
                format!("at most {MAX_UPLINKS} uplinks may have a rate: keep the thinnest"),
            ))
        } else if let Some(domain) = self.domain.as_ref().filter(|it| !it.chars().all(in_host_name))
        {
            Err((
                "topology.domain",
                format!("{domain:?} cannot end a host name: write one like \".cluster\""),
            ))
        } else if self.file.is_none() && self.name.is_some() {
            Err(("topology.name", "name picks a topology of a topology.yaml: give its file".into()))
        } else if self.file.is_none() && !has_groups && needs_peers {
            Err((
                "topology",
                "this topology has no peers: give a file or a [[topology.group]]".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// With a hash of its files' text. `groups` has those of later config files first.
    pub fn load(
        self,
        groups: Vec<(PeerGroup, Place)>,
        config: &Config,
    ) -> Result<Option<(Topology, u32)>, ConfigError> {
        let (mut draft, mut reader) = (Draft::default(), Reader::default());
        if let Some(file) = &self.file {
            let folder = config.file_that_set("topology.file").and_then(Path::parent);
            let file = folder.unwrap_or(Path::new("")).join(file);
            let text = reader.read_regular(&file).map_err(|problem| {
                config.error_at("topology.file", format!("the topology {file:?}: {problem}"))
            })?;
            reader.fill(&mut draft, &file, &text, self.name.as_deref())?;
        } else if groups.is_empty() {
            return Ok(None);
        }
        add_groups(&mut draft, &groups)?;
        let topology = Topology {
            own_node: self.node,
            domain: self.domain.unwrap_or_default(),
            uplinks: self.uplinks.into_iter().map(|(tier, rate)| (tier.0, rate.0)).collect(),
            ..draft.finish()?
        };
        Ok(Some((topology, reader.hash)))
    }
}

fn add_groups(draft: &mut Draft, groups: &[(PeerGroup, Place)]) -> Result<(), ConfigError> {
    let (mut places, mut added) = (HashMap::<&str, &Place>::new(), Vec::new());
    for (group, place) in groups {
        let name = group.name.as_str();
        match places.insert(name, place) {
            Some(first) if first.file == place.file => {
                return Err(
                    place.error(format!("{name:?} is already defined at {first}: join the two"))
                );
            }
            // A later file has replaced it.
            Some(_) => continue,
            None => {}
        }
        let switch = draft.find(name).map_or_else(|| draft.add_switch(name, place), Ok)?;
        group.peer.iter().try_for_each(|peer| draft.add_prefix(switch, peer.0, place))?;
        added.extend(group.parent.as_ref().map(|parent| (switch, parent, place)));
    }
    for (switch, parent, place) in added {
        let parent = draft.find(parent).ok_or_else(|| {
            place.error(format!(
                "the parent {parent:?} is not defined: add a [[topology.group]] with that name"
            ))
        })?;
        draft.link(parent, switch, place);
    }
    Ok(())
}
