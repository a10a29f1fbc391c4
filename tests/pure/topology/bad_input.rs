//! Every refusal names its file and line, and no input panics.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::sources::kubernetes;
use super::{TREE, YAML, load, named, numbered, read};

fn assert_refused(files: &[(&str, &str)], expected: &str) {
    let error = load(files).unwrap_err();
    assert!(error.starts_with(expected), "{expected:?} was {error:?}");
}

#[test]
fn a_bad_conf() {
    for (last_line, expected) in [
        ("SwitchName=leaf1 Nodes=x", "\"leaf1\" is already defined at t:4"),
        ("SwitchName=x Nodes=n[06-07]", "the node \"n06\" is already under \"leaf3\" at t:6"),
        ("SwitchName=x \\\n Switches=leaf4", "\"x\" lists the switch \"leaf4\", which is not"),
        ("SwitchName=x Switches=core,x", "\"x\" is under itself"),
        (
            "SwitchName=x Nodes=m[1-99999999999]",
            "\"m[1-99999999999]\" takes the hostlists past 500000",
        ),
        ("SwitchName=x Nodes=m[1-499999]", "\"m[1-499999]\" takes the hostlists past"),
        ("SwitchName=x Nodes=a Switches=leaf1", "\"x\" has both Nodes and Switches"),
        ("SwitchName=x Node=a", "unknown key \"Node\": SwitchName takes Nodes"),
        ("SwitchName=x Nodes=a nodes=b", "nodes is given twice"),
        ("SwitchName=x Nodes=a b", "\"b\" is not Key=value"),
        ("SwitchName= Nodes=a", "\"SwitchName\" has no value"),
        ("SwitchName=", "the name \"\" is empty"),
        ("SwitchName=\"x Nodes=a", "\"SwitchName\" has no closing quote"),
        ("SwitchName=\x1b[2J Nodes=a", "the name \"\\u{1b}[2J\" has a control character"),
        ("SwitchName=\"x Nodes=a\"", "\"x Nodes=a\" is more than a name"),
        ("Nodes=a", "a line cannot start with \"Nodes\""),
        ("BlockName=x Nodes=a", "BlockName in a file of switches"),
        ("Include gone", "Include \"gone\": cannot read it"),
        ("Include .", "Include \".\": it is not a regular file"),
    ] {
        assert_refused(&[("t", &format!("{TREE}{last_line}"))], &format!("t:7: {expected}"));
    }
    for (text, expected) in [
        (&*TREE.replace("=leaf3\n", "=core\n"), "t:3: \"core\" is both under and above \"spine2\""),
        ("\nBlockSizes=8,24", "t:2: the block size 24 must be 8 times 2, 4"),
        ("BlockSizes=0", "t:1: \"0\" is not a block size"),
        ("BlockSizes=1\nBlockSizes=2", "t:2: BlockSizes is given twice"),
        ("\nInclude t", "t:2: Include \"t\": files nest more than 8 deep"),
        ("", "t:1: this topology has no nodes"),
        (&TREE.replace('\n', "\r"), "t: its lines end in CR alone"),
        ("S\0w\0", "t: this is not UTF-8"),
        (&" ".repeat(17 << 20), "t: a topology may be at most 16 MiB"),
    ] {
        assert_refused(&[("t", text)], expected);
    }
    assert_refused(&[("t", "Include u"), ("u", "\noops")], "u:2: \"oops\" is not Key=value");
    let many = [("t", &*"Include u\n".repeat(5000)), ("u", "")];
    assert_refused(&many, "t:4096: Include \"u\": a topology may have at most 4096 files");
}

#[test]
fn a_bad_yaml() {
    for (good, bad, expected) in [
        ("n03,n04", "n02", "t:21: the node \"n02\" is already under \"leaf1\" at t:19"),
        ("n: leaf3", "n: leaf4", "t:17: \"spine2\" lists the switch \"leaf4\""),
        ("n: leaf3", "n: core", "t:17: \"core\" is both under and above"),
        ("h: leaf3", "h: leaf2", "t:22: \"leaf2\" is already defined at t:20"),
        ("nodes: n03", "node: n03", "t:21: unknown key \"node\""),
        ("n04", "n04\n        nodes: a", "t:22: \"nodes\" is given twice"),
        ("n04", "n04\n        children: a", "t:20: \"leaf2\" has both"),
        ("n04", "n04\n        <<: {}", "t:22: << is not read"),
        ("n03,n04", "&a [*a]", "t:21: this alias lies inside its own anchor"),
        ("n03,n04", "a: b", "t:21: this is not valid YAML"),
        ("n03,n04", "{a: b}", "t:21: a name or a number belongs here"),
        ("cluster_default", "cluster_defualt", "t:9: unknown key \"cluster_defualt\""),
        ("true", "maybe", "t:9: \"maybe\" is not true or false"),
        ("  tree:", "  flat: true\n  tree:", "t:8: a topology needs exactly one of"),
        ("  tree:", "  flat:", "t:8: a flat topology names no nodes"),
        (": ib", ": racks", "t:8: the topology \"racks\" is already defined"),
        ("- switch: leaf3\n        nodes", "- nodes", "t:22: \"switch\" is missing"),
    ] {
        assert_refused(&[("t", &YAML.replace(good, bad))], expected);
    }
    let level = |n: usize| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(10));
    let laughs = "- &a0 lol\n".to_owned() + &(0..20).map(level).collect::<String>();
    assert_refused(&[("t", &laughs)], "t:8: the aliases stand for more than 16 MiB");
    assert_refused(&[("t", &"- ".repeat(100_000))], "t:1: this nests more than 64 deep");
    assert_refused(&[("t", "topology: a")], "t:1: a list belongs here");
    assert_refused(&[("t", "apiVersion: v1\nitems: []")], "t:1: this is Kubernetes' YAML");
}

#[test]
fn a_bad_list_of_kubernetes_nodes() {
    let good = kubernetes(&["nvidia.com/gpu.clique=a"; 3]);
    for (text, expected) in [
        (good.replace("n3", "n1"), "t:4: the node \"n1\" is already under \"a\" at t:2"),
        (good.replace("\"n2\"", "\n7"), "t:4: this is not what `kubectl get nodes -o json` prints"),
        (good[..good.len() - 20].into(), "t:4: this is not what"),
        (good.replace("Node", "Pod"), "t:2: this is a \"Pod\""),
        (good.replace("gpu.clique", "other"), "t:1: no node has a topology label"),
        ("{\"items\": []}".into(), "t:1: this topology has no nodes"),
    ] {
        assert_refused(&[("t", &text)], expected);
    }
}

#[test]
fn a_bad_table_in_the_config() {
    let group = "[[topology.group]]\nname = 'a'";
    for (keys, expected) in [
        ("fiel = 't'", "v.toml:2: unknown key \"fiel\": did you mean \"file\"?"),
        ("file = 'gone'", "v.toml:2: the topology \"gone\": cannot read it"),
        ("file = 't'\nname = 'x'", "t:1: only a topology.yaml has named topologies"),
        ("file = 'y'\nname = 'x'", "y:1: no topology is named \"x\": there are \"racks\", \"ib\""),
        ("name = 'x'", "v.toml:2: name picks a topology"),
        ("node = 'x'", "v.toml:1: this topology has no peers"),
        ("domain = 'a b'", "v.toml:2: \"a b\" cannot end a host name"),
        ("uplinks = { 0 = '1gbit' }", "v.toml:2: \"0\" is not a tier"),
        ("uplinks = { 8 = '1gbit' }", "v.toml:2: \"8\" is not a tier"),
        ("uplinks = { 1 = 100 }", "v.toml:2: \"100\" has no unit"),
        ("uplinks = {1='1gbit',2='1gbit',3='1gbit',4='1gbit'}", "v.toml:2: at most 3 uplinks"),
        (&format!("{group}\npeers = '::1'"), "v.toml:4: unknown key \"peers\""),
        (&format!("{group}\nparent = 'b'"), "v.toml:2: the parent \"b\" is not defined"),
        (&format!("{group}\nparent = 'a'"), "v.toml:2: \"a\" is under itself"),
        (&format!("{group}\n{group}"), "v.toml:4: \"a\" is already defined at v.toml:2"),
        (&format!("{group}\npeer = ['::1', '::1']"), "v.toml:2: ::1/128 is already in the group"),
    ] {
        assert_refused(
            &[("v.toml", &format!("[topology]\n{keys}")), ("t", TREE), ("y", YAML)],
            expected,
        );
    }
}

const PIECES: [&str; 20] = [
    "",
    "\n",
    " ",
    "\\",
    "#",
    "=",
    ",",
    "[",
    "]",
    "-",
    "\"",
    "{",
    ":",
    "&a ",
    "*a",
    "é",
    "\u{a0}",
    "99999999999999999999",
    "core",
    "\n---\n",
];

proptest! {
    #![proptest_config(crate::cases(3000))]

    #[test]
    fn a_damaged_file_loads_or_is_refused_with_a_line(
        mut text in select(vec![
            TREE.to_owned(),
            YAML.to_owned(),
            "BlockName=a Nodes=n[01-02]\nBlockName=b Nodes=n03\nBlockSizes=2,4".to_owned(),
            kubernetes(&["fabric.topograph.run/tier-0=a", "topology.kubernetes.io/zone=z"]),
        ]),
        edits in prop::collection::vec((any::<Index>(), 0..6_usize, select(&PIECES[..])), 1..4),
    ) {
        for (at, length, piece) in edits {
            let mut chars: Vec<char> = text.chars().collect();
            let at = at.index(chars.len());
            chars.splice(at..chars.len().min(at + length), piece.chars());
            text = chars.into_iter().collect();
        }
        match read(&text) {
            Ok(topology) => {
                let me = named(&topology.nodes()[0].name);
                prop_assert!(topology.tiers(&me, &numbered(&topology)).unwrap().beyond > 0);
            }
            Err(error) => {
                let line: usize = error.split(':').nth(1).unwrap().parse().unwrap();
                prop_assert!((1..=text.lines().count() + 1).contains(&line), "{error}");
            }
        }
    }
}
