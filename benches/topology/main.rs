//! How long a topology takes to load, from its file to this node's tiers, and how that grows.
//! Start it with scripts/bench. Resolving names is left out: it depends on the name server.

#[path = "../figures.rs"]
#[allow(dead_code, reason = "it serves other benchmarks too")]
mod figures;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use viplane::policy::{Addresses, Config, Identity, MAX_TIER_PEERS};

use figures::{Figures, Setting};

const NODES_PER_LEAF: usize = 20;
const LEAVES_PER_POD: usize = 10;
const SPINES_PER_POD: usize = 4;

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Case {
    /// A topology.conf of a fat tree
    Tree,
    /// A topology.conf of blocks
    Block,
    /// A topology.yaml of a fat tree
    Yaml,
    /// Kubernetes' nodes, at about 3 kB each
    Kubernetes,
    /// Groups in the config, with an address for each node
    Groups,
}

impl figures::Case for Case {
    const RUNS: &str = "5";

    fn suits(self, in_guest: bool) -> bool {
        !in_guest
    }

    fn run(self, _: Setting) -> Result<Figures> {
        let (small, middle, large) = (self.load(1_000)?, self.load(10_000)?, self.load(100_000)?);
        Ok(vec![
            (format!("{self:?}: ms to load 1,000 nodes"), small),
            (format!("{self:?}: ms to load 10,000 nodes (under 1000)"), middle),
            (format!("{self:?}: ms to load 100,000 nodes"), large),
            (
                format!("{self:?}: time for 100,000 nodes over that for 10,000 (near 10)"),
                large / middle,
            ),
        ])
    }
}

impl Case {
    /// In milliseconds.
    fn load(self, nodes: usize) -> Result<f64> {
        let folder = tempfile::tempdir()?;
        let (config, text) = (folder.path().join("v.toml"), self.text(nodes / NODES_PER_LEAF));
        if matches!(self, Self::Groups) {
            fs::write(&config, text)?;
        } else {
            fs::write(folder.path().join("cluster"), text)?;
            fs::write(&config, "[topology]\nfile = 'cluster'")?;
        }
        let addresses: Addresses =
            (0..nodes).map(|node| (name(node), vec![address(node)])).collect();
        let me = Identity { host_name: name(0), addresses: vec![address(0)] };

        let start = Instant::now();
        let topology = Config::load(&config, true)?.topology.context("no topology")?;
        let tiers = topology.tiers(&me, &addresses).map_err(|problem| anyhow!(problem))?;
        let elapsed = start.elapsed();

        ensure!(tiers.peers.len() == nodes.min(MAX_TIER_PEERS), "nodes are missing");
        ensure!([1, NODES_PER_LEAF].map(|node| tiers.of(address(node))) == [0, 1], "wrong tiers");
        Ok(elapsed.as_secs_f64() * 1000.0)
    }

    fn text(self, leaves: usize) -> String {
        match self {
            Self::Tree => fat_tree(leaves, ["Switches", "Nodes"], |name, key, list| {
                format!("SwitchName={name} {key}={list}\n")
            }),
            Self::Block => {
                let block = |leaf| format!("BlockName=b{leaf} Nodes={}\n", hostlist(leaf));
                (0..leaves).map(block).collect::<String>() + "BlockSizes=20,80,320\n"
            }
            Self::Yaml => {
                let switches = fat_tree(leaves, ["children", "nodes"], |name, key, list| {
                    format!("      - switch: {name}\n        {key}: {list}\n")
                });
                format!("- topology: fabric\n  tree:\n    switches:\n{switches}")
            }
            Self::Kubernetes => {
                let items: Vec<_> = (0..leaves * NODES_PER_LEAF).map(kubernetes_node).collect();
                format!("{{\"items\": [\n{}\n]}}\n", items.join(",\n"))
            }
            Self::Groups => groups(leaves),
        }
    }
}

fn name(node: usize) -> String {
    format!("gpu{node:06}")
}

fn address(node: usize) -> IpAddr {
    Ipv4Addr::from_bits((10 << 24) + node as u32).into()
}

fn nodes_of(leaf: usize) -> Range<usize> {
    leaf * NODES_PER_LEAF..(leaf + 1) * NODES_PER_LEAF
}

fn hostlist(leaf: usize) -> String {
    format!("gpu[{:06}-{:06}]", nodes_of(leaf).start, nodes_of(leaf).end - 1)
}

fn fat_tree(
    leaves: usize,
    [switches, nodes]: [&str; 2],
    switch: impl Fn(&str, &str, &str) -> String,
) -> String {
    let spines = leaves / LEAVES_PER_POD * SPINES_PER_POD;
    let mut text = switch("core", switches, &format!("spine[0-{}]", spines - 1));
    for spine in 0..spines {
        let first = spine / SPINES_PER_POD * LEAVES_PER_POD;
        let list = format!("leaf[{first}-{}]", first + LEAVES_PER_POD - 1);
        text += &switch(&format!("spine{spine}"), switches, &list);
    }
    text.extend((0..leaves).map(|leaf| switch(&format!("leaf{leaf}"), nodes, &hostlist(leaf))));
    text
}

/// Most of a real node's text is its list of images.
fn kubernetes_node(node: usize) -> String {
    let leaf = node / NODES_PER_LEAF;
    let image =
        json!({ "names": [format!("registry.test/job@sha256:{node:064}")], "sizeBytes": 1 });
    let labels = json!({
        "kubernetes.io/hostname": name(node),
        "fabric.topograph.run/tier-0": format!("leaf{leaf}"),
        "fabric.topograph.run/tier-1": format!("spine{}", leaf / LEAVES_PER_POD),
        "fabric.topograph.run/tier-2": "core",
    });
    let addresses = json!([{ "type": "InternalIP", "address": address(node) }]);
    let node = json!({
        "kind": "Node",
        "metadata": { "name": name(node), "labels": labels },
        "status": { "addresses": addresses, "images": vec![image; 14] },
    });
    format!("{node:#}")
}

fn groups(leaves: usize) -> String {
    let mut text = String::from("[[topology.group]]\nname = 'core'\n");
    for pod in 0..leaves / LEAVES_PER_POD {
        text += &format!("[[topology.group]]\nname = 'pod{pod}'\nparent = 'core'\n");
    }
    for leaf in 0..leaves {
        let (pod, peers) =
            (leaf / LEAVES_PER_POD, json!(Vec::from_iter(nodes_of(leaf).map(address))));
        text += &format!(
            "[[topology.group]]\nname = 'leaf{leaf}'\nparent = 'pod{pod}'\npeer = {peers}\n"
        );
    }
    text
}
