use super::fixture::Node;

#[test]
fn roce_is_counted_in_words_from_the_second_reading() {
    let mut node = Node::with_mlx5();
    node.words("mlx5_0/1", 1_000_000, 2_000_000);
    assert_eq!(node.loads(["eth0", "eth9"]), [(0, 0); 2]);
    node.words("mlx5_0/1", 1_000_250, 2_000_010);
    node.meter.survey();
    assert_eq!(node.loads(["eth0", "eth9"]), [(1000, 40), (0, 0)]);
    assert_eq!(node.load("eth0"), (0, 0));
    assert_eq!(node.meter.problems(), [""; 0]);
}

#[test]
fn the_report_has_congestion_and_pauses() {
    let mut node = Node::with_mlx5();
    node.words("mlx5_0/1", 1_000_000, 500);
    node.hw_counters(
        "mlx5_0/1",
        "np_cnp_sent=3 rp_cnp_handled=4 rp_cnp_ignored=1 np_ecn_marked_roce_packets=9 lifespan=10",
    );
    node.ethtool("eth0", "tx_pause_ctrl_phy=1 rx_pause_ctrl_phy=2");
    assert_eq!(node.only_report().pause_frames_received, Some(2));
    node.ethtool(
        "eth0",
        "tx_prio3_pause=5 tx_prio4_pause=2 rx_prio3_pause=8 tx_prio3_pause_duration=99",
    );
    assert_eq!(
        node.only_report().to_string(),
        "mlx5_0/1 (on eth0): active; 4.0 MB out, 2.0 kB in; CNPs 3 out, 5 in; 9 marked; pauses 7 out, 8 in"
    );
}

#[test]
fn a_priority_lowers_the_load_and_never_adds_the_kernels_bytes() {
    let mut node = Node::with_mlx5();
    node.settings.priority = vec![3, 4, 3];
    node.ethtool("eth0", "tx_prio0_bytes=0 tx_prio3_bytes=0 tx_prio4_bytes=0 rx_prio3_bytes=0");
    assert_eq!(node.load("eth0"), (0, 0));
    // Storage sends on another priority, and TCP arrives on the job's.
    node.words("mlx5_0/1", 1000, 100);
    node.ethtool(
        "eth0",
        "tx_prio0_bytes=9000 tx_prio3_bytes=1000 tx_prio4_bytes=500 rx_prio3_bytes=7000",
    );
    assert_eq!(node.load("eth0"), (1500, 400));
    // More queues move every statistic to another place.
    node.words("mlx5_0/1", 2000, 100);
    node.ethtool("eth0", "ch0_events=123456 tx_prio3_bytes=1200");
    assert_eq!(node.load("eth0"), (200, 0));
    assert_eq!(node.meter.problems(), [""; 0]);
}

#[test]
fn the_kernels_bytes_are_taken_from_priority_zero() {
    let mut node = Node::with_mlx5();
    node.settings.priority = vec![0];
    node.ethtool(
        "eth0",
        "tx_prio0_bytes=0 tx_vport_unicast_bytes=0 tx_vport_multicast_bytes=0 tx_vport_broadcast_bytes=0",
    );
    node.load("eth0");
    node.words("mlx5_0/1", 5000, 0);
    node.ethtool(
        "eth0",
        "tx_prio0_bytes=9100 tx_vport_unicast_bytes=8000 tx_vport_multicast_bytes=100",
    );
    assert_eq!(node.load("eth0"), (1000, 0));
}

#[test]
fn representors_repeat_the_first_port_and_are_left_out() {
    let mut node = Node::with_mlx5();
    let ports = ["mlx5_0/1", "mlx5_0/2", "mlx5_0/10"];
    node.port(ports[1], "pf0", "Ethernet");
    node.roce(ports[2], "pf0", "eth0");
    for (words, load) in [(0, 0), (10, 40)] {
        ports.iter().for_each(|port| node.words(port, words, words));
        assert_eq!(node.load("eth0"), (load, load));
    }
    assert_eq!(node.only_report().name, "mlx5_0/1");
}

#[test]
fn a_virtual_function_loads_its_own_device_or_else_the_physical_one() {
    let mut node = Node::with_mlx5();
    node.function("pf9", "igb", &["mgmt"]);
    // The second is in a container, where its device has a name that the host uses too.
    for (port, function, ifaces, name) in
        [("mlx5_1/1", "vf0", &["eth0v0"][..], "eth0v0"), ("mlx5_2/1", "vf1", &[], "mgmt")]
    {
        node.function(function, "mlx5_core", ifaces);
        node.link(&format!("devices/{function}/physfn"), "devices/pf0");
        node.roce(port, function, name);
    }
    let advance = |node: &Node, times: u64| {
        for (port, words) in [("mlx5_0/1", 1), ("mlx5_1/1", 10), ("mlx5_2/1", 100)] {
            node.words(port, words * times, 0);
        }
    };
    advance(&node, 0);
    node.load("eth0");
    advance(&node, 1);
    assert_eq!(node.loads(["eth0", "mgmt"]), [(444, 0), (0, 0)]);
    advance(&node, 2);
    assert_eq!(node.loads(["eth0", "eth0v0"]), [(404, 0), (40, 0)]);

    node.settings.priority = vec![3];
    node.ethtool("eth0v0", "tx_prio0_bytes=0 tx_prio3_bytes=0");
    advance(&node, 3);
    assert_eq!(node.load("eth0v0"), (40, 0));
    node.assert_problem("eth0v0 has no usable counters for each priority");
}

#[test]
fn ipoib_is_subtracted_from_its_own_infiniband_port() {
    let mut node = Node::new();
    node.function("pf0", "mlx4_core", &["ib0", "ib0.8001", "ib1"]);
    let ipoib = |node: &Node, device: &str, bytes: u64, packets: u64| {
        let files = format!("tx_bytes={bytes} tx_packets={packets} rx_bytes=0 rx_packets=0");
        node.write(&format!("class/net/{device}/statistics"), &files);
    };
    for (device, dev_port) in [("ib0", 0), ("ib0.8001", 0), ("ib1", 1)] {
        node.write(&format!("class/net/{device}"), &format!("dev_port={dev_port}"));
        ipoib(&node, device, 0, 0);
    }
    for port in ["mlx4_0/1", "mlx4_0/2"] {
        node.port(port, "pf0", "InfiniBand");
        node.words(port, 0, 0);
    }
    let all = ["ib0", "ib0.8001", "ib1"];
    node.loads(all);
    node.words("mlx4_0/1", 2500, 25);
    node.words("mlx4_0/2", 50, 0);
    ipoib(&node, "ib0", 1958, 1);
    ipoib(&node, "ib0.8001", 2916, 2);
    assert_eq!(node.loads(all), [(5000, 100), (0, 0), (200, 0)]);

    // The kernel counts a packet one reading before the port does.
    ipoib(&node, "ib0", 3916, 2);
    assert_eq!(node.load("ib0.8001"), (0, 0));
    node.words("mlx4_0/1", 3010, 25);
    assert_eq!(node.load("ib0.8001"), (40, 0));

    // With the kernel's share unknown, none of it is load.
    node.words("mlx4_0/1", 9000, 25);
    ipoib(&node, "ib0", 100, 1);
    assert_eq!(node.load("ib0"), (0, 0));
}
