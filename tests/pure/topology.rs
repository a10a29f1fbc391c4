//! Topologies: their files, their tiers and `viplane topology`. Nothing here asks a name server.

mod bad_input;
mod command;
mod sources;

use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use viplane::policy::{Addresses, Config, Identity, MAX_TIER_PEERS, Rate, Tiers, Topology};

const TREE: &str = "\
SwitchName=core Switches=spine[1-2]
SwitchName=spine1 Switches=leaf[1-2]
SwitchName=spine2 Switches=leaf3
SwitchName=leaf1 Nodes=n[01-02]
SwitchName=leaf2 Nodes=n03,n04
SwitchName=leaf3 Nodes=n[05-06]
";

const YAML: &str = "\
---
- topology: racks
  block:
    block_sizes: [2]
    blocks:
      - block: b1
        nodes: n[01-06]
- topology: ib
  cluster_default: true
  tree:
    switches:
      - switch: core
        children: spine[1-2]
      - switch: spine1
        children: leaf[1-2]
      - switch: spine2
        children: leaf3
      - switch: leaf1
        nodes: n[01-02]
      - switch: leaf2
        nodes: n03,n04
      - switch: leaf3
        nodes: n[05-06]
";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    folder
}

/// The first of the files. An error names them without their folder.
fn load(files: &[(&str, &str)]) -> Result<Arc<Topology>, String> {
    let folder = folder(files);
    let loaded = Topology::load(&folder.path().join(files[0].0)).map(Option::unwrap);
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn read(text: &str) -> Result<Arc<Topology>, String> {
    load(&[("t", text)])
}

/// The exit code, stdout and stderr.
fn viplane(folder: &Path, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_viplane"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let [out, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, said)
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn named(host_name: &str) -> Identity {
    Identity { host_name: host_name.into(), addresses: Vec::new() }
}

/// 10.0.0.1 for the first name, and so on.
fn numbered(topology: &Topology) -> Addresses {
    let address = |number: u32| IpAddr::from(((10 << 24) + number).to_be_bytes());
    topology.names_to_resolve().into_iter().zip((1..).map(|number| vec![address(number)])).collect()
}

/// Each peer's tier in the order of the addresses, and that of the rest, as in "0011+2".
fn tiers(topology: &Topology, me: &str) -> String {
    let Tiers { peers, beyond } = topology.tiers(&named(me), &numbered(topology)).unwrap();
    format!("{}+{beyond}", peers.values().map(u8::to_string).collect::<String>())
}

#[test]
fn a_tier_counts_the_uplinks_that_are_climbed() {
    let fat = "SwitchName=s1 Switches=l[1-2]\nSwitchName=s2 Switches=l[1-3]\n\
        SwitchName=c Switches=s[1-2],l4\nSwitchName=l1 Nodes=a\nSwitchName=l2 Nodes=b\n\
        SwitchName=l3 Nodes=c\nSwitchName=l4 Nodes=d\nSwitchName=island Nodes=e";
    for (text, me, expected) in [
        (TREE, "n01", "001122+3"),
        (TREE, "n06", "222200+3"),
        ("SwitchName=only Nodes=a,b", "a", "00+1"),
        (fat, "a", "01123+3"),
        (fat, "d", "11102+2"),
        (fat, "e", "11110+1"),
    ] {
        assert_eq!(tiers(&read(text).unwrap(), me), expected, "{me}");
    }
    assert_eq!(Tiers::default().of(ip("10.0.0.1")), 0);
}

#[test]
fn a_deep_chain_ends_in_the_last_tier() {
    let link = |n: u32| format!("SwitchName=s{} Switches=s{n}\n", n + 1);
    let text = (0..50_000).map(link).collect::<String>()
        + "SwitchName=s0 Nodes=a\nSwitchName=l Nodes=b\nSwitchName=top Switches=s50000,l";
    assert_eq!(tiers(&read(&text).unwrap(), "a"), "07+7");
    let (code, out, _) = viplane(folder(&[("t", &text)]).path(), "topology t --no-resolve");
    assert!(code == 0 && out.len() < 2 * text.len());
}

#[test]
fn of_too_many_peers_the_nearest_are_kept() {
    let text = "SwitchName=far Nodes=f[1-70000]\nSwitchName=near Nodes=n[1-9]\n\
        SwitchName=top Switches=far,near";
    let topology = read(text).unwrap();
    let peers = topology.tiers(&named("n1"), &numbered(&topology)).unwrap().peers;
    assert_eq!(
        (peers.len(), peers.values().filter(|&&tier| tier == 0).count()),
        (MAX_TIER_PEERS, 9)
    );
}

#[test]
fn this_node_is_found_by_the_config_its_name_or_an_address() {
    let with = |keys: &str| {
        let config = format!("[topology]\nfile = 't'\ndomain = '-ib.test'\n{keys}");
        load(&[("v.toml", &config), ("t", TREE)]).unwrap()
    };
    let topology = with("");
    assert_eq!(topology.names_to_resolve()[0], "n01-ib.test");
    for me in ["n03", "N03.example.test", "n03-ib.test"] {
        assert_eq!(tiers(&topology, me), "110022+3");
    }
    let me = Identity { addresses: vec![ip("192.0.2.1"), ip("10.0.0.5")], ..named("other") };
    assert_eq!(topology.tiers(&me, &numbered(&topology)).unwrap().of(ip("10.0.0.6")), 0);
    assert_eq!(tiers(&with("node = 'n05'"), "n01"), "222200+3");

    for (topology, name) in [(topology, "\"other\""), (with("node = 'n99'"), "\"n99\"")] {
        let error = topology.tiers(&me, &Addresses::new()).unwrap_err();
        assert!(error.contains(name) && error.contains("set node in [topology]"), "{error}");
    }
}

#[test]
fn groups_stand_alone_and_the_longest_prefix_wins() {
    let text = r#"[topology]
        uplinks = { 1 = "100gbit" }
        group = [
            { name = "rack1", parent = "spine", peer = ["10.0.1.0/24", "fd00:1::/64"] },
            { name = "spine", peer = "10.0.0.0/16" },
            { name = "store", peer = "10.0.1.200" },
        ]"#;
    let topology = Config::parse(Path::new("v.toml"), text).unwrap().topology.unwrap();
    let me = Identity { addresses: vec![ip("10.0.9.9"), ip("10.0.1.7")], ..named("any") };
    let tiers = topology.tiers(&me, &Addresses::new()).unwrap();
    let peers = ["10.0.1.9", "::ffff:10.0.1.9", "fd00:1::5", "10.0.2.1", "10.0.1.200", "192.0.2.1"];
    assert_eq!(peers.map(|peer| tiers.of(ip(peer))), [0, 0, 0, 1, 2, 2]);
    assert_eq!(*topology.uplinks(), [(1, Rate::mbit(100_000))].into());
}

#[test]
fn drop_ins_add_to_the_topology_and_the_hash_covers_its_file() {
    let group = |name, peer| format!("[[topology.group]]\nname = '{name}'\npeer = '{peer}'\n");
    let main = "[topology]\nfile = 'gone'\nuplinks = { 1 = '1gbit', 2 = '2gbit' }\n".to_owned()
        + &group("leaf1", "10.1.0.0/16")
        + &group("leaf2", "10.2.0.0/16");
    let later =
        "[topology]\nfile = 't'\nuplinks.2 = '3gbit'\n".to_owned() + &group("leaf2", "10.3.0.0/16");
    let folder = folder(&[
        ("v.toml", &main),
        ("v.toml.d/a.toml", &later),
        ("v.toml.d/t", "Include more"),
        ("v.toml.d/more", TREE),
    ]);
    let load = || Config::load(&folder.path().join("v.toml"), true).unwrap();
    let topology = load().topology.unwrap();
    let tiers = topology.tiers(&named("n01"), &Addresses::new()).unwrap();
    assert_eq!(["10.1.0.1", "10.2.0.1", "10.3.0.1"].map(|peer| tiers.of(ip(peer))), [0, 3, 1]);
    assert_eq!(*topology.uplinks(), [(1, Rate::mbit(1000)), (2, Rate::mbit(3000))].into());

    let before = load().hash;
    fs::write(folder.path().join("v.toml.d/more"), TREE.replace("n04", "n44")).unwrap();
    assert_ne!(load().hash, before);
}
