//! A running daemon and its topology. The node is 10.77.1.2, and its peer 10.77.2.2.

use std::fs;

use serde_json::json;
use viplane::lab::{Side, Transfer};

use crate::rig::{BULK_RULE, Rig, assert_flows, assert_verdict, device, eventually};

/// An address is a name that needs no name server. The namespace can reach none.
const RACKS: &str = "SwitchName=spine Switches=rack[1-2]
SwitchName=rack1 Nodes=10.77.1.2,10.77.3.2
SwitchName=rack2 Nodes=10.77.2.2,lost[1-2].invalid
";

#[test]
fn peers_get_their_tiers_and_a_bad_file_leaves_them() {
    let (mut rig, file) = (Rig::new(), tempfile::NamedTempFile::new().unwrap());
    let (near, stranger) =
        (rig.fabric.add_host(Side::Near).unwrap(), rig.fabric.add_host(Side::Far).unwrap());
    fs::write(&file, RACKS).unwrap();
    let config =
        format!("{BULK_RULE}[topology]\nfile = {:?}\nuplinks = {{ 1 = '10mbit' }}", file.path());
    let mut daemon = rig.start(&config, &[]);
    let warning = daemon.wait_for(|event| event["code"] == "names_unresolved").unwrap();
    assert!(
        warning["message"].as_str().unwrap().contains("lost1.invalid, lost2.invalid"),
        "{warning}"
    );

    let _idle = [(&near, 1000), (&rig.peer, 1001), (&stranger, 1002)]
        .map(|(to, port)| rig.node.connect(to, port).unwrap());
    let tiers = || {
        [1000, 1001, 1002]
            .map(|port| assert_verdict(&daemon, port, "standard", "default")["tier"].clone())
    };
    assert_eq!(tiers(), [0, 1, 2]);
    let checkpoint = Transfer::start(&rig.node, &rig.peer, 2049, 2).unwrap();
    assert_flows(&checkpoint);
    let path = &device(&daemon)["paths"][0];
    assert!(path["tier"] == 1 && path["link_rate_bps"] == 10_000_000, "{path}");
    // A slow emulator's own delay looks like a queue, and the rate is then what was measured.
    let bulk = &path["decisions"]["egress"];
    assert!(bulk["rate_bps"] == 10_000_000 || bulk["reason"] == "congestion", "{path}");

    let status = || daemon.status().unwrap()["topology"].clone();
    let placed = json!({ "placed": true, "peers": 3, "farthest_tier": 2, "unresolved": 2 });
    fs::write(&file, format!("{RACKS}SwitchName=loop Switches=loop")).unwrap();
    let refused = rig.command(&daemon, "reload");
    assert!(refused.code == 78 && refused.stderr.contains(":4: "), "{}", refused.stderr);
    assert_eq!((status(), tiers()), (placed, [0, 1, 2].map(Into::into)));

    fs::write(&file, "SwitchName=elsewhere Nodes=10.77.9.9").unwrap();
    assert_eq!(rig.command(&daemon, "reload").code, 0);
    eventually("the flows have moved", || {
        tiers() == [0, 0, 0] && device(&daemon)["paths"] == json!([])
    });
    daemon.wait_for(|event| event["code"] == "not_in_topology").unwrap();
    assert_flows(&checkpoint);
}
