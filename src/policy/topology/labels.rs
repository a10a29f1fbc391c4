//! The labels by which Kubernetes' nodes say where they are.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

/// A label's key and value.
pub type Level<'a> = (&'a str, &'a str);

enum Set {
    /// From the top down.
    Named(&'static [&'static str]),
    /// The start of keys that end in a number, which grows towards the top.
    Rising(&'static str),
    /// Likewise, but it grows towards the node.
    Falling(&'static str),
}

const CLOUD: Set = Set::Named(&["topology.kubernetes.io/region", "topology.kubernetes.io/zone"]);

/// The first set that a node has counts. Those from `accelerator` on are no switches of the
/// network, but their nodes are close to each other.
const FABRICS: [Set; 9] = [
    Set::Rising("fabric.topograph.run/tier-"),
    Set::Named(&[
        "network.topology.nvidia.com/core",
        "network.topology.nvidia.com/spine",
        "network.topology.nvidia.com/leaf",
    ]),
    Set::Falling("topology.k8s.aws/network-node-layer-"),
    // Not gce-topology-host: a node with GPUs has its host to itself, and tier 0 would be empty.
    Set::Named(&["cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"]),
    Set::Named(&["oci.oraclecloud.com/host.network_block_id", "oci.oraclecloud.com/host.rack_id"]),
    Set::Named(&["accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"]),
    Set::Named(&["network.topology.nvidia.com/accelerator"]),
    Set::Named(&["nvidia.com/gpu.clique"]),
    Set::Named(&["topology.k8s.aws/capacity-block-id"]),
];

impl Set {
    fn levels<'a>(&self, labels: &'a Labels) -> Vec<Level<'a>> {
        let numbered = |start: &str, sign: i32| {
            let number = |key: &str| key.strip_prefix(start)?.parse::<u8>().ok().map(i32::from);
            let found = labels.iter().filter_map(|label| Some((sign * number(label.0)?, label)));
            found.collect::<BTreeMap<_, _>>().into_values().collect()
        };
        let found: Vec<(&String, &String)> = match *self {
            Self::Named(keys) => keys.iter().filter_map(|&key| labels.get_key_value(key)).collect(),
            Self::Rising(start) => numbered(start, -1),
            Self::Falling(start) => numbered(start, 1),
        };
        let levels = found.into_iter().map(|(key, value)| (key.as_str(), value.as_str()));
        levels.filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// The region and the zone.
pub fn cloud(labels: &Labels) -> Vec<Level<'_>> {
    CLOUD.levels(labels)
}

/// The switches within the zone, from the top down.
pub fn fabric(labels: &Labels) -> Vec<Level<'_>> {
    FABRICS
        .iter()
        .map(|set| set.levels(labels))
        .find(|levels| !levels.is_empty())
        .unwrap_or_default()
}
