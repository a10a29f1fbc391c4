mod outline;
mod peer_path;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{show, tell};
use crate::daemon::load_config;
use crate::failure::Kind;
use crate::host::resolver::{own_addresses, resolve_all};
use crate::policy::{Addresses, Identity, Spot, Topology};
use crate::report::plain;
use outline::Outline;
use peer_path::PeerPath;

const PATIENCE: Duration = Duration::from_secs(10);
const NAMES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A topology file of Slurm or Kubernetes, or a config file
    #[arg(conflicts_with = "config")]
    file: Option<PathBuf>,
    /// The config file [default: /etc/viplane/viplane.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Look from this node, group or address [default: this node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Show the path to this peer, its tier, and the uplinks with a rate on the way
    #[arg(long, value_name = "NAME|ADDRESS")]
    peer: Option<String>,
    /// Look up no names
    #[arg(long)]
    no_resolve: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let topology = self.load()?;
        let (addresses, unresolved) = self.resolve(topology.names_to_resolve());
        let me = self.find_me(&topology, &addresses);
        match &self.peer {
            Some(peer) => {
                let me = me?;
                let spot = topology.find(peer, &addresses).or_else(|| {
                    let (found, _) = self.resolve(vec![peer.clone()]);
                    topology.find_any(found.get(peer)?, &addresses)
                });
                show(&PeerPath::new(&topology, me, peer, spot, unresolved), self.json)
            }
            None if self.node.is_some() => {
                show(&Outline::new(&topology, Some(me?), unresolved), self.json)
            }
            // The tree is of use on a machine outside the cluster too.
            None => {
                let me = me.map_err(tell).ok();
                show(&Outline::new(&topology, me, unresolved), self.json)
            }
        }
    }

    fn load(&self) -> Result<Arc<Topology>> {
        let topology = match &self.file {
            Some(file) => Topology::load(file).map_err(|error| Kind::Config.error(error))?,
            None => load_config(self.config.as_deref())?.topology,
        };
        topology.ok_or_else(|| {
            Kind::Config.error("the config has no [topology]: add one, or name a topology file")
        })
    }

    /// Also returns the names that did not resolve, and reports them.
    fn resolve(&self, mut names: Vec<String>) -> (Addresses, Vec<String>) {
        if self.no_resolve {
            return Default::default();
        }
        let (addresses, asked) = (resolve_all(&names, PATIENCE), names.len());
        names.retain(|name| !addresses.contains_key(name));
        if !names.is_empty() {
            let first = plain(&names[..names.len().min(NAMES_SHOWN)].join(", "));
            let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
            tell(format_args!(
                "{} of {asked} names did not resolve, so their traffic counts as an unknown peer's: {first}{more}",
                names.len()
            ));
        }
        (addresses, names)
    }

    fn find_me(&self, topology: &Topology, addresses: &Addresses) -> Result<Spot> {
        if let Some(node) = &self.node {
            return topology.find(node, addresses).ok_or_else(|| {
                Kind::Usage
                    .error(format!("{node:?} is not in the topology: give --node a name that is"))
            });
        }
        let host_name = nix::unistd::gethostname()?.to_string_lossy().into();
        let me = Identity { host_name, addresses: own_addresses() };
        topology.find_me(&me, addresses).map_err(|problem| anyhow!("{problem}, or give --node"))
    }
}

fn node_name(topology: &Topology, spot: Spot) -> Option<&str> {
    spot.node.map(|node| topology.nodes()[node].name.as_str())
}
