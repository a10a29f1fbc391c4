//! `viplane topology`, as a user runs it.

use std::io::{self, Write};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{TREE, folder, viplane};

fn cluster() -> TempDir {
    let config = "[topology]\nfile = 't'\nnode = 'n01'\nuplinks = { 1 = '400gbit', 2 = '100gbit' }\n\
        [[topology.group]]\nname = 'leaf2'\npeer = '10.0.2.0/24'";
    let tree = TREE.replace("=leaf3\n", "=leaf[2-3]\n");
    folder(&[("v.toml", config), ("t", &tree), ("empty.toml", "")])
}

#[test]
fn the_tree_shows_hostlists_tiers_and_this_node() {
    let expected = "\
core
  spine1
    leaf1  n[01-02]  tier 0  <- this node, n01
    leaf2  n[03-04]  10.0.2.0/24  tier 1
  spine2
    also leaf2
    leaf3  n[05-06]  tier 2

nodes: 6, switches: 6
every other peer: tier 3
uplink to tier 1: 400 Gbit/s
uplink to tier 2: 100 Gbit/s
";
    for file in ["v.toml", "--config v.toml"] {
        let ran = viplane(cluster().path(), &format!("topology {file} --no-resolve"));
        assert_eq!(ran, (0, expected.into(), String::new()));
    }
    let (code, out, said) = viplane(cluster().path(), "topology t --no-resolve");
    assert!(
        code == 0 && out.contains("leaf1  n[01-02]\n") && said.contains("give --node"),
        "{said}"
    );
}

#[test]
fn a_peer_has_a_path_a_tier_and_uplinks() {
    let ask =
        |flags: &str| viplane(cluster().path(), &format!("topology v.toml --no-resolve {flags}")).1;
    assert_eq!(ask("--peer n02"), "n01 > leaf1 > n02\ntier 0\n");
    assert_eq!(
        ask("--peer 10.0.2.9"),
        "n01 > leaf1 > spine1 > leaf2 > 10.0.2.9\ntier 1\nuplink to tier 1: 400 Gbit/s\n"
    );
    assert!(ask("--peer 192.0.2.1").starts_with("192.0.2.1 is not in the topology\ntier 3\n"));
    assert!(ask("--peer \x1b[2J").starts_with("\\u{1b}[2J is not"));
    assert_eq!(
        serde_json::from_str::<Value>(&ask("--node n06 --peer n01 --json")).unwrap(),
        json!({
            "v": 1, "node": "n06", "peer": "n01", "known": true, "tier": 2,
            "path": ["leaf3", "spine2", "core", "spine1", "leaf1"],
            "uplinks_bps": { "1": 400_000_000_000_u64, "2": 100_000_000_000_u64 },
            "unresolved": [],
        })
    );
}

#[test]
fn failures_have_their_exit_codes() {
    let folder = cluster();
    std::fs::write(folder.path().join("bad"), "\nSwitchName=a Switches=b").unwrap();
    std::fs::write(folder.path().join("bad.toml"), "topology.file = 'bad'").unwrap();
    for (arguments, code, text) in [
        ("check v.toml", 0, "is valid (rules: 0, nodes: 6, switches: 6)"),
        ("check bad.toml", 78, "bad:2: \"a\" lists the switch \"b\""),
        ("topology bad --no-resolve", 78, "bad:2: "),
        ("topology gone --no-resolve", 78, "gone: cannot read it"),
        ("topology empty.toml --no-resolve", 78, "has no [topology]"),
        ("topology t --no-resolve --node n99", 2, "\"n99\" is not in the topology"),
        ("topology t --no-resolve --peer n01", 1, "this node is not in the topology"),
    ] {
        let (exited, out, said) = viplane(folder.path(), arguments);
        assert!(
            exited == code && out.is_empty() && said.contains(text),
            "{arguments}: {exited}, {said}"
        );
    }
}

#[test]
fn names_that_do_not_resolve_are_reported_and_are_no_failure() {
    let folder = folder(&[("t", "SwitchName=a Nodes=localhost,10.0.0.1,n[1-7].invalid")]);
    let with_no_network = |program: &str| {
        let mut command = Command::new("unshare");
        command.current_dir(folder.path()).args(["--map-root-user", "--net", program]);
        command
    };
    if !with_no_network("true").output().is_ok_and(|output| output.status.success()) {
        return writeln!(io::stderr(), "SKIPPED: unresolved names need a network namespace")
            .unwrap();
    }
    let arguments = "topology t --node 127.0.0.1 --json".split(' ');
    let output = with_no_network(env!("CARGO_BIN_EXE_viplane")).args(arguments).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("7 of 8 names did not resolve"), "{said}");
    assert!(said.ends_with("n5.invalid, ...\n"), "{said}");
    let out: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&out["node"], out["unresolved"].as_array().unwrap().len()),
        (&json!("localhost"), 7)
    );
}

#[test]
fn the_schema_and_the_docs_have_the_keys() {
    let schema = viplane::policy::Config::schema().to_value();
    let keys = schema["$defs"]["TopologySettings"]["properties"].as_object().unwrap();
    assert_eq!(keys.len(), 6);
    let docs = include_str!("../../../docs/topology.md");
    keys.keys().for_each(|key| assert!(docs.contains(&format!("| `{key}`")), "{key}"));
    for example in docs.split("```toml\n").skip(1) {
        let text = example.split("```").next().unwrap();
        viplane::policy::Config::parse("topology.md".as_ref(), text).unwrap();
    }
}
