//! Changing the rules of a running daemon, and asking it about flows.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use viplane::lab::{Daemon, Transfer};

use crate::rig::{BULK_RULE, Rig, assert_verdict};

fn rule_names(daemon: &Daemon) -> Vec<Value> {
    let list = daemon.ask(json!({ "request": "rule_list" })).unwrap();
    list["rules"].as_array().unwrap().iter().map(|listed| listed["rule"]["name"].clone()).collect()
}

#[test]
fn live_rules_come_first_outlast_a_reload_and_can_be_repeated() {
    let rig = Rig::new();
    let mut daemon = rig.start(BULK_RULE, &[]);
    let _silent = rig.node.connect(&rig.peer, 2049).unwrap();

    let [name, again] =
        [(); 2].map(|()| rig.command(&daemon, "rule add --lane VIP --port 2000-2100,9").stdout);
    assert_eq!(name, again);
    let name = name.trim();
    daemon.wait_for(|event| event["type"] == "flow_classified" && event["rule"] == name).unwrap();
    assert_eq!(rig.command(&daemon, "reload").code, 0);
    assert_eq!(rule_names(&daemon), [name, "checkpoints"]);
    assert!(rig.command(&daemon, "rule list").stdout.contains("port 2000-2100 or 9"));
    assert_verdict(&daemon, 2049, "vip", "rule");

    assert_eq!([(); 2].map(|()| rig.command(&daemon, &format!("rule remove {name}")).code), [0; 2]);
    assert_eq!(assert_verdict(&daemon, 2049, "bulk", "rule")["rule"], "checkpoints");
}

#[test]
fn a_rule_ends_with_its_lifetime() {
    let rig = Rig::new();
    let mut daemon = rig.start("", &[]);
    let _silent = rig.node.connect(&rig.peer, 1001).unwrap();
    assert_eq!(
        rig.command(&daemon, "rule add --name brief --lane bulk --user root --lifetime 2s").code,
        0
    );
    let has = |key: &'static str, value: &'static str| move |event: &Value| event[key] == value;
    let moments = [
        has("change", "added"),
        has("reason", "rule"),
        has("change", "expired"),
        has("reason", "default"),
    ];
    let [added, _, expired, _] = moments.map(|wanted| daemon.wait_for(wanted).unwrap());
    assert_eq!(
        (&added["rules"], &expired["rules"], &expired["rule"]),
        (&json!(1), &json!(0), &json!("brief"))
    );
}

#[test]
fn a_change_that_is_refused_leaves_the_old_rules() {
    let rig = Rig::new();
    let nested: String = (8..16)
        .map(|bits| format!("[[rule]]\nlane = 'bulk'\npeer = '10.77.2.0/{bits}'\n"))
        .collect();
    let daemon = rig.start(&nested, &[]);
    let (before, _flow) = (rule_names(&daemon), rig.node.connect(&rig.peer, 1001).unwrap());

    let too_many = (1..6000)
        .map(|host| format!("[[rule]]\nlane = 'vip'\npeer = 'fd00::{host}'\nport = '1-65534'\n"));
    for (config, arguments, code, said) in [
        (
            nested.clone(),
            "rule add --lane vip --peer 10.77.2.2",
            2,
            "the old rules stay: 10.77.2.2/32 lies inside",
        ),
        (nested.clone(), "rule add --lane vip --port 1 --protocol icmp", 2, "has no ports"),
        (nested.clone(), "rule add --lane vip --lifetime 0s", 2, "is not a lifetime"),
        (nested.clone(), "rule remove #1", 2, "is the config's"),
        ("[[rule]]\nlan = 'vip'".into(), "reload", 78, "viplane.toml:2: unknown key"),
        (too_many.collect(), "reload", 78, "more than 262144 table entries"),
    ] {
        std::fs::write(daemon.folder().unwrap().join("viplane.toml"), config).unwrap();
        let ran = rig.command(&daemon, arguments);
        assert!(
            ran.code == code && ran.stderr.contains(said),
            "{arguments}: {} {}",
            ran.code,
            ran.stderr
        );
        assert_eq!(rule_names(&daemon), before);
        assert_verdict(&daemon, 1001, "bulk", "rule");
    }
}

#[test]
fn a_control_plane_speaks_the_manuals_json() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let ask = |line: &str| {
        let mut socket =
            UnixStream::connect(daemon.folder().unwrap().join("control.sock")).unwrap();
        let mut answer = String::new();
        writeln!(socket, "{line}").and_then(|()| socket.read_to_string(&mut answer)).unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()
    };
    let manual = include_str!("../../docs/socket.md");
    let examples: Vec<_> = manual.lines().filter(|line| line.starts_with("{\"request\"")).collect();
    assert_eq!(examples.len(), 11);
    for example in examples {
        assert_eq!(ask(example)["v"], 1, "{example}");
    }
    for (line, said) in [
        (r#"{"request":"rule_add","rule":{"lane":"vip"},"ttl":"1s"}"#, "unknown field `ttl`"),
        (r#"{"request":"rule_add","rule":{"lane":"vip","port":0}}"#, "is not a port"),
        (r#"{"request":"flows","ends":["here"]}"#, "is not an address"),
        ("status", "bad request"),
    ] {
        let answer = ask(line);
        assert!(
            answer["code"] == 2 && answer["error"].as_str().unwrap().contains(said),
            "{answer}"
        );
    }
}

#[test]
fn flows_and_explain_give_the_lane_the_reason_the_owner_and_the_rate() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let _checkpoint = Transfer::start(&rig.node, &rig.peer, 1001, 1).unwrap();
    let [mut web, _server] = rig.node.connect(&rig.peer, 443).unwrap();
    web.write_all(&crate::wire::tls_hello("evil\x1b[2J.example", 0)).unwrap();
    let rate =
        assert_verdict(&daemon, 1001, "bulk", "heavy")["rate_bps"]["egress"].as_u64().unwrap();
    assert!((1_000_000..2 * crate::rig::RATE.bps()).contains(&rate), "{rate}");

    let table = rig.command(&daemon, "flows --limit 1").stdout;
    let row = table.lines().nth(1).unwrap();
    let owner = format!("[{}] uid 0", std::process::id());
    assert!(
        ["10.77.2.2:1001", "bulk", "heavy", "bit", &owner].iter().all(|cell| row.contains(cell)),
        "{table}"
    );
    assert!(table.ends_with("and 1 more\n"), "{table}");

    let explained = rig
        .command(&daemon, &format!("explain {} 10.77.2.2:443", web.local_addr().unwrap()))
        .stdout;
    assert!(
        explained.contains("standard (default)") && explained.contains(r"evil\u{1b}[2j.example"),
        "{explained}"
    );
    assert!(!explained.contains(":1001"), "{explained}");
    assert_eq!(
        ["explain 9", "explain", "explain here"].map(|line| rig.command(&daemon, line).code),
        [1, 2, 2]
    );
}

#[test]
fn a_rule_that_never_matched_is_shown_as_such() {
    let rig = Rig::new();
    let mut daemon = rig
        .start(&format!("{BULK_RULE}[[rule]]\nname = 'idle'\nlane = 'vip'\ncgroup = '/gone'"), &[]);
    let _flow = rig.node.connect(&rig.peer, 2049).unwrap();
    daemon.wait_for(|event| event["rule"] == "checkpoints").unwrap();
    let list = rig.command(&daemon, "rule list").stdout;
    let rows: Vec<&str> = list.lines().collect();
    assert!(
        rows[1].contains("s ago") && rows[2].starts_with("idle") && rows[2].contains("never"),
        "{list}"
    );
}
