use std::time::Duration;

use super::fixture::Node;

#[test]
fn bnxt_re_moves_once_a_second_so_its_bytes_are_spread() {
    let mut node = Node::new();
    node.function("pf0", "bnxt_en", &["eth0"]);
    node.roce("rocep1s0/1", "pf0", "eth0");
    node.hw_counters("rocep1s0/1", "tx_bytes=7 rx_bytes=0 lifespan=10");
    node.settings.interval = Duration::from_millis(250);
    node.load("eth0");
    node.hw_counters(
        "rocep1s0/1",
        "tx_bytes=5007 rx_bytes=6 tx_cnp_pkts=1 rx_cnp_pkts=2 rx_ecn_marked_pkts=3",
    );
    let loads = [(); 6].map(|()| node.load("eth0"));
    assert_eq!(loads, [(1000, 1), (1000, 1), (1000, 1), (1000, 1), (1000, 2), (0, 0)]);
    node.assert_problem("only every 1s");

    node.ethtool("eth0", "tx_pause_frames=1 tx_pfc_frames=4 rx_pause_frames=0 rx_pfc_frames=6");
    assert_eq!(
        node.only_report().to_string(),
        "rocep1s0/1 (on eth0): active; 5.0 kB out, 6 B in; CNPs 1 out, 2 in; 3 marked; pauses 5 out, 6 in"
    );
}

#[test]
fn irdma_adds_both_ip_versions_and_has_no_priorities() {
    let mut node = Node::new();
    node.function("pf0", "ice", &["eth0"]);
    node.roce("irdma0/1", "pf0", "eth0");
    node.hw_counters(
        "irdma0/1",
        "ip4OutOctets=0 ip6OutOctets=0 ip4InOctets=0 ip6InOctets=0 lifespan=10",
    );
    node.ethtool("eth0", "link_xoff_tx.nic=1 tx_priority_3_xoff.nic=2 rx_priority_3_xoff.nic=4");
    node.settings.priority = vec![3];
    node.load("eth0");
    node.hw_counters(
        "irdma0/1",
        "ip4OutOctets=100 ip6OutOctets=20 ip6InOctets=8 cnpSent=1 cnpHandled=2 cnpIgnored=3 RxECNMrkd=4",
    );
    // The kernel's cache answers every second reading.
    assert_eq!([(); 3].map(|()| node.load("eth0")), [(60, 4), (60, 4), (0, 0)]);
    node.assert_problem("eth0 has no usable counters for each priority");
    node.load("eth0");
    assert_eq!(node.meter.problems(), [""; 0]);
    assert_eq!(
        node.only_report().to_string(),
        "irdma0/1 (on eth0): active; 120 B out, 8 B in; CNPs 1 out, 5 in; 4 marked; pauses 3 out, 4 in"
    );
}

#[test]
fn efa_is_reported_but_shares_no_device() {
    let mut node = Node::new();
    node.function("pf0", "ena", &["eth0"]);
    node.function("pf1", "efa", &[]);
    node.port("rdmap0s6/1", "pf1", "Unknown");
    for bytes in [0, 900] {
        node.hw_counters("rdmap0s6/1", &format!("tx_bytes={bytes} rx_bytes=5 send_bytes=800"));
        assert_eq!(node.load("eth0"), (0, 0));
    }
    node.assert_problem("protect has no effect");
    let report = node.only_report();
    assert_eq!(report.to_string(), "rdmap0s6/1: active; 900 B out, 5 B in");
    assert_eq!((report.cnps_sent, report.pause_frames_sent), (None, None));
}

#[test]
fn software_is_reported_but_is_no_load_even_beside_hardware() {
    let signs: [fn(&Node); 3] = [
        |node| node.write("class/infiniband/a", "parent=eth0"),
        |node| node.link("class/infiniband/a", "devices/virtual/infiniband/a"),
        |node| {
            let file = node.path("class/infiniband/a/node_desc");
            std::fs::write(file, "Software iWARP stack\n").unwrap();
        },
    ];
    for sign in signs {
        let mut node = Node::with_mlx5();
        sign(&node);
        node.roce("a/1", "pf0", "eth0");
        for times in [0, 1] {
            node.hw_counters("a/1", &format!("sent_bytes={} rcvd_bytes=0", 900 * times));
            node.words("mlx5_0/1", times, 0);
            assert_eq!(node.load("eth0"), (4 * times, 0));
        }
        let report = &node.meter.survey()[0];
        assert_eq!(report.to_string(), "a/1 (on eth0): active, in software; 900 B out, 0 B in");
    }
}

#[test]
fn counters_that_may_include_ethernet_are_reported_but_refused() {
    let mut node = Node::new();
    node.function("pf0", "other", &["eth0"]);
    node.roce("other0/1", "pf0", "eth0");
    assert_eq!(node.load("eth0"), (0, 0));
    node.assert_problem("no byte counters");
    for words in [0, 10] {
        node.words("other0/1", words, 0);
        assert_eq!(node.only_report().sent_bytes, Some(4 * words));
        assert_eq!(node.load("eth0"), (0, 0));
    }
    node.assert_problem("may include the kernel's traffic");
}
