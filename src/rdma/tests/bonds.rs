use super::fixture::Node;

const MEMBERS: [&str; 2] = ["eth0", "eth1"];

fn bonded(driver: &str) -> Node {
    let node = Node::new();
    node.function("pf0", driver, &["eth0"]);
    node.function("pf1", driver, &["eth1"]);
    node.bond("bond0", &MEMBERS);
    node.link("class/net/bond0.5/lower_bond0", "class/net/bond0");
    node
}

fn member_counts(node: &Node, member: &str, sent: u64, received: u64) {
    node.ethtool(
        member,
        &format!("tx_vport_rdma_unicast_bytes={sent} rx_vport_rdma_unicast_bytes={received}"),
    );
}

#[test]
fn members_are_charged_by_their_own_counters_whichever_device_the_port_names() {
    for named in ["bond0", "bond0.5", "eth1"] {
        let mut node = bonded("mlx5_core");
        node.roce("mlx5_bond_0/1", "pf0", named);
        node.words("mlx5_bond_0/1", 0, 0);
        MEMBERS.iter().for_each(|member| member_counts(&node, member, 0, 0));
        assert_eq!(node.loads(MEMBERS), [(0, 0); 2]);

        node.words("mlx5_bond_0/1", 250, 5);
        member_counts(&node, "eth0", 1000, 20);
        member_counts(&node, "eth1", 3000, 70);
        node.ethtool("eth0", "tx_prio3_pause=1");
        node.ethtool("eth1", "tx_prio3_pause=2");
        assert_eq!(node.loads(["eth0", "eth1", "bond0"]), [(1000, 20), (3000, 70), (0, 0)]);
        let report = node.only_report();
        assert_eq!(report.carriers, MEMBERS);
        assert_eq!(
            [report.sent_bytes, report.received_bytes, report.pause_frames_sent],
            [4000, 90, 3].map(Some)
        );
    }
}

#[test]
fn without_counters_of_their_own_the_active_members_split_the_bytes() {
    let mut node = bonded("ice");
    node.roce("irdma0/1", "pf0", "bond0");
    node.hw_counters("irdma0/1", "ip4OutOctets=0 ip6OutOctets=0 ip4InOctets=0 ip6InOctets=0");
    node.loads(MEMBERS);
    node.hw_counters("irdma0/1", "ip4OutOctets=1001");
    assert_eq!(node.loads(MEMBERS), [(501, 0), (500, 0)]);
    node.hw_counters("irdma0/1", "ip4OutOctets=2001");
    assert_eq!(node.load("eth1"), (500, 0));

    node.write("class/net/eth0", "bonding_slave/state=backup");
    node.meter.survey();
    node.hw_counters("irdma0/1", "ip4OutOctets=3001");
    assert_eq!(node.loads(MEMBERS), [(0, 0), (1000, 0)]);

    node.write("class/net/eth1", "bonding_slave/mii_status=down");
    node.meter.survey();
    node.hw_counters("irdma0/1", "ip4OutOctets=4001");
    assert_eq!(node.loads(MEMBERS), [(0, 0); 2]);
}

#[test]
fn members_with_ports_of_their_own_keep_them_though_both_name_the_bond() {
    let mut node = bonded("mlx5_core");
    node.roce("mlx5_0/1", "pf0", "bond0");
    node.roce("mlx5_1/1", "pf1", "bond0");
    for times in [0, 1] {
        for (port, member, words) in [("mlx5_0/1", "eth0", 10), ("mlx5_1/1", "eth1", 30)] {
            node.words(port, words * times, 0);
            member_counts(&node, member, 4 * words * times, 0);
        }
        assert_eq!(node.loads(MEMBERS), [(40 * times, 0), (120 * times, 0)]);
    }
    let sent: Vec<_> = node.meter.survey().iter().map(|port| port.sent_bytes).collect();
    assert_eq!(sent, [Some(40), Some(120)]);
}
