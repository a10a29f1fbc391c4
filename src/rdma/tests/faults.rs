use std::fs;

use super::fixture::{Node, folder};

const PORT: &str = "mlx5_0/1";

/// The bytes sent in each reading, as the counter takes these values.
fn steps<const N: usize>(node: &mut Node, values: [impl ToString; N]) -> [u64; N] {
    values.map(|value| {
        node.words(PORT, value, 0);
        node.load("eth0").0
    })
}

#[test]
fn a_reset_a_wrap_or_a_misreading_gives_no_spike() {
    let top = u64::from(u32::MAX);
    for (values, bytes) in [
        ([9000, 9010, 5, 15, 25], [0, 40, 0, 40, 40]),
        ([top - 20, top - 10, 3, 4, 5], [0, 40, 0, 4, 4]),
        ([9000, 0, 0, 9020, 9030], [0, 0, 0, 0, 40]),
        ([10, 1 << 62, 20, 30, 40], [0, 0, 0, 40, 40]),
        ([10, u64::MAX, 20, 30, 40], [0, 0, 0, 40, 40]),
    ] {
        assert_eq!(steps(&mut Node::with_mlx5(), values), bytes, "{values:?}");
    }
}

#[test]
fn a_full_counter_is_told_of() {
    let mut node = Node::with_mlx5();
    assert_eq!(steps(&mut node, [u32::MAX - 1, u32::MAX, u32::MAX]), [0, 4, 0]);
    node.assert_problem("32-bit counters are full");
}

#[test]
fn garbage_is_absent_from_the_report_and_its_gap_is_not_made_up_for() {
    for garbage in ["N/A", "", "-5", "0x10", "1.5", "99999999999999999999999"] {
        let mut node = Node::with_mlx5();
        assert_eq!(steps(&mut node, ["10", garbage]), [0, 0]);
        let report = node.only_report();
        assert_eq!((report.sent_bytes, report.received_bytes), (None, Some(0)));
        assert_eq!(steps(&mut node, [9000, 9001]), [0, 4]);
        node.assert_problem("port_xmit_data cannot be read");
    }
}

#[test]
fn a_tree_that_makes_no_sense_gives_nothing() {
    let mut node = Node::new();
    assert_eq!(node.meter.survey(), []);
    node.write("class/infiniband", "file=1 portless/ports=1");
    node.roce(PORT, "pf0", "loop\u{1b}");
    node.link("class/net/loop\u{1b}/lower_other", "class/net/other");
    node.link("class/net/other/lower_loop\u{1b}", "class/net/loop\u{1b}");
    node.write(&folder(PORT), "counters/port_xmit_data/folder=1");
    fs::write(node.path(&format!("{}/state", folder(PORT))), [0xff, 0]).unwrap();
    assert_eq!(node.only_report().to_string(), "mlx5_0/1 (on loop\\u{1b}): down");
    assert_eq!(node.load("other"), (0, 0));
}

#[test]
fn a_port_that_comes_back_starts_afresh() {
    let mut node = Node::with_mlx5();
    assert_eq!(steps(&mut node, [0, 1]), [0, 4]);
    fs::remove_dir_all(node.path("class/infiniband/mlx5_0")).unwrap();
    assert_eq!(node.meter.survey(), []);
    assert_eq!(node.load("eth0"), (0, 0));
    node.roce(PORT, "pf0", "eth0");
    node.words(PORT, 9000, 0);
    assert!(node.only_report().active);
    assert_eq!(steps(&mut node, [9000, 9001]), [0, 4]);
}

#[test]
fn a_time_without_readings_is_not_made_up_for() {
    let mut node = Node::with_mlx5();
    assert_eq!(steps(&mut node, [0, 1]), [0, 4]);
    node.load("eth9");
    assert_eq!(steps(&mut node, [5000, 5001]), [0, 4]);
    (0..3).for_each(|_| drop(node.meter.survey()));
    assert_eq!(steps(&mut node, [9000, 9001]), [0, 4]);
}
