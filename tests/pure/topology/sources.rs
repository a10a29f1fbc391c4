//! Each format, and the ways in which people write it.

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::{TREE, YAML, folder, load, read, tiers, viplane};

/// Nodes n1, n2 and so on at 10.0.0.1 and so on, each with labels like "a=b c=d".
pub fn kubernetes(nodes: &[impl AsRef<str>]) -> String {
    let item = |(number, labels): (u32, &str)| {
        let labels: Value = labels.split(' ').filter_map(|label| label.split_once('=')).collect();
        let addresses = json!([
            { "type": "InternalIP", "address": format!("10.0.0.{number}") },
            { "type": "Hostname", "address": "host" },
        ]);
        let metadata = json!({ "name": format!("n{number}"), "labels": labels });
        json!({ "kind": "Node", "metadata": metadata, "status": { "addresses": addresses } })
            .to_string()
    };
    let items: Vec<_> = (1..).zip(nodes.iter().map(AsRef::as_ref)).map(item).collect();
    format!("{{\"kind\": \"List\", \"items\": [\n{}\n]}}\n", items.join(",\n"))
}

#[test]
fn the_real_samples_give_their_known_totals() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples");
    if !samples.is_dir() {
        // Unlike eprintln!, this is shown for a test that passes.
        return writeln!(io::stderr(), "SKIPPED: {} is absent", samples.display()).unwrap();
    }
    // With the number of leaves in each tier, and of the switches that have no nodes.
    for (file, leaves, others) in
        [("slurm-tree.conf", [1, 1, 10, 0], 6 + 1), ("slurm-block.conf", [1, 1, 2, 8], 6 + 3 + 1)]
    {
        let (code, out, said) =
            viplane(&samples, &format!("topology {file} --node srv1101 --no-resolve --json"));
        assert_eq!((code, said.as_str()), (0, ""));
        let out: Value = serde_json::from_str(&out).unwrap();
        let with = |nodes: u64| {
            out["switches"].as_array().unwrap().iter().filter(move |it| it["node_count"] == nodes)
        };
        assert_eq!(
            [0, 1, 2, 3].map(|tier| with(8).filter(|it| it["tier"] == tier).count()),
            leaves
        );
        assert_eq!((&out["node_count"], with(0).count()), (&json!(96), others));
    }
}

#[test]
fn a_conf_reads_the_same_however_it_was_typed() {
    for variant in [
        TREE.replace('\n', "\r\n"),
        format!("\u{feff}{TREE}"),
        format!("# --- fabric: a \\\n\n{}", TREE.replace('\n', " # {a} comment\n\n")),
        TREE.replace("SwitchName", "switchname").replace("Nodes", "NODES"),
        TREE.replace(' ', "\t ").replace('=', " = ").trim_end().into(),
        TREE.replace(' ', " \\ # more\r\n    "),
        TREE.replace("n03,", "n03,\\\n    ").replace("01-02", "01, 02"),
        TREE.replace("n03,n04", "\"n03 n04\" LinkSpeed=900").replace("06]", "06], LinkSpeed = 1"),
        format!("{}\\", TREE.trim_end()),
    ] {
        assert_eq!(read(&variant), Ok(read(TREE).unwrap()), "{variant}");
    }
    let (start, end) = TREE.split_at(TREE.find("SwitchName=leaf1").unwrap());
    let start = format!("{start}include parts/a");
    assert_eq!(load(&[("t", &start), ("parts/a", "INCLUDE \"b\""), ("parts/b", end)]), read(TREE));

    let folder = folder(&[]);
    std::fs::write(folder.path().join("t"), [b"# caf\xe9\n", TREE.as_bytes()].concat()).unwrap();
    assert_eq!(super::Topology::load(&folder.path().join("t")).unwrap(), read(TREE).ok());
}

#[test]
fn a_yaml_reads_as_the_conf_however_it_was_typed() {
    for variant in [
        YAML.into(),
        format!("\u{feff}# a comment\r\n{}", YAML.replace('\n', "\r\n")),
        YAML.replace("---\n", "").replace("nodes", "Nodes").replace("true", "Yes"),
        YAML.replace("n03,n04", "[n03, 'n04']\n        children:"),
        YAML.replace("switch: leaf3", "switch: *third").replace("n: leaf3", "n: &third leaf3"),
        YAML.replace("  tree:", "  enable_one_node_select: true\n  flat: false\n  tree:"),
    ] {
        assert_eq!(read(&variant), Ok(read(TREE).unwrap()), "{variant}");
    }
}

#[test]
fn a_yaml_gives_the_named_topology_else_the_default_else_the_first() {
    let named = load(&[("v.toml", "topology = { file = 't', name = 'racks' }"), ("t", YAML)]);
    assert_eq!(tiers(&named.unwrap(), "n01"), "000000+1");
    assert_eq!(tiers(&read(&YAML.replace("true", "false")).unwrap(), "n01"), "000000+1");
}

#[test]
fn blocks_rings_and_toruses_are_leaves_under_one_top() {
    let blocks: String = (1..=5).map(|n| format!("BlockName=b{n} Nodes=n{n}\n")).collect();
    for (text, expected) in [
        (blocks.clone(), "01111+2"),
        (format!("{blocks}BlockSizes=1,2,4"), "01223+4"),
        (format!("BlockSizes=30,120,240,480\n{blocks}"), "01112+3"),
        ("RingName=a Nodes=n[1-2]\nRingName=b Nodes=n3".into(), "001+2"),
        (
            "- topology: t\n  ring: {rings: [{ring: a, nodes: n1}, {ring: b, nodes: n2}]}".into(),
            "01+2",
        ),
        (
            "[{topology: t, torus3d: {toruses: [{name: a, regions: [{nodes: n1}, {nodes: n2}]}]}}]"
                .into(),
            "00+1",
        ),
    ] {
        assert_eq!(tiers(&read(&text).unwrap(), "n1"), expected, "{text}");
    }
}

#[test]
fn every_set_of_kubernetes_labels_gives_the_same_tree() {
    for (start, leaf, spine) in [
        ("fabric.topograph.run/tier-", "0", "1"),
        ("network.topology.nvidia.com/", "leaf", "spine"),
        ("topology.k8s.aws/network-node-layer-", "3", "2"),
        ("cloud.google.com/gce-topology-", "subblock", "block"),
        ("oci.oraclecloud.com/host.", "rack_id", "network_block_id"),
        ("accelerator.topograph.run/", "sub-domain", "domain"),
        ("topology.kubernetes.io/", "zone", "region"),
    ] {
        // Both spines have a leaf "1".
        let nodes = [(1, 'a'), (1, 'a'), (2, 'a'), (1, 'b')]
            .map(|(low, high)| format!("{start}{leaf}={low} {start}{spine}={high}"));
        let topology = read(&format!("\u{feff}{}", kubernetes(&nodes))).unwrap();
        assert_eq!(tiers(&topology, "n1"), "0012+3", "{start}");
        assert!(topology.names_to_resolve().is_empty());
    }
    for key in [
        "nvidia.com/gpu.clique",
        "network.topology.nvidia.com/accelerator",
        "topology.k8s.aws/capacity-block-id",
    ] {
        let nodes =
            ["a", "a", "b", ""].map(|value| format!("{key}={value} topology.kubernetes.io/zone=z"));
        let topology = read(&kubernetes(&nodes)).unwrap();
        assert_eq!([tiers(&topology, "n1"), tiers(&topology, "n4")], ["0011+2", "1110+2"]);
    }
}
