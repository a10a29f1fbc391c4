use std::time::Duration;

use viplane::control::Window;
use viplane::datapath::intf::htb_class;
use viplane::datapath::{Hook, LEASE, ShaperKind, Skb};
use viplane::policy::Rate;

use crate::frame::{ACK, CE, ECE, ECT, Frame, SYN, gloo_notice};
use crate::rig::{LINK, MS, Rig, TC_DROP, TC_NEXT};

pub const RULES: &str =
    "[[rule]]\nlane = 'bulk'\nport = 2049\n[[rule]]\nlane = 'vip'\nport = 5000\n";
/// Takes half a millisecond of the link.
pub const GSO_BYTES: u32 = 62_500;

pub fn data(peer: &str) -> Frame {
    Frame::to(peer).carrying(vec![1; 1400])
}

fn bulk() -> Frame {
    data("10.1.0.2:2049")
}

/// In which `bulk` has sent too much to count as light.
fn rig_with(shaper: ShaperKind, config: &str) -> Rig {
    let mut rig = Rig::new(shaper, config);
    rig.send_sized(&bulk(), GSO_BYTES);
    rig.advance(MS);
    rig
}

/// Keeps the link for `milliseconds`.
fn burst(rig: &Rig, milliseconds: u32) {
    for _ in 0..2 * milliseconds {
        assert_eq!(rig.send_sized(&data("10.1.0.3:5000"), GSO_BYTES).delay, Duration::ZERO);
    }
}

pub fn assert_near(actual: Duration, expected: Duration) {
    assert!(actual.abs_diff(expected) <= expected / 200, "{actual:?} is not {expected:?}");
}

#[test]
fn stamps_are_spaced_right_at_any_rate_and_after_a_long_idle() {
    let mut rig = Rig::new(ShaperKind::Edt, "");
    for (megabits, wire_len, packets) in
        [(1, 100, 50), (100, 1514, 400), (41_000, 65_000, 400), (800_000, 65_000, 12_000)]
    {
        let rate = Rate::mbit(megabits);
        rig.configure(&format!(
            "link_rate = '100tbit'\n[lanes.bulk]\nfloor = '0%'\nceiling = '{megabits}mbit'\n{RULES}"
        ));
        rig.advance(Duration::from_secs(86_400));
        let frame = Frame::to("10.1.0.2:2049").carrying(vec![1]);
        let delays: Vec<_> = (0..packets).map(|_| rig.send_sized(&frame, wire_len).delay).collect();

        let waiting: Vec<_> = delays.into_iter().filter(|delay| !delay.is_zero()).collect();
        let bytes = |packets: usize| packets as u64 * u64::from(wire_len);
        assert_near(
            waiting[waiting.len() - 1] - waiting[0],
            rate.time_for(bytes(waiting.len() - 1)),
        );
        assert!(
            rate.time_for(bytes(packets - waiting.len() - 1)) <= MS + MS / 20,
            "an idle lane saved up too much"
        );
    }
}

#[test]
fn no_cpu_loses_bytes_from_the_clock() {
    let rig = rig_with(ShaperKind::Edt, RULES);
    let (program, frame) = (rig.programs.fd(Hook::Egress).unwrap(), bulk().bytes());
    let send = || viplane::datapath::test_run(program, &frame, Some(&mut Skb::default())).unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| (0..1500).for_each(|_| drop(send())))));
    });
    assert_near(rig.send(&bulk()).delay + MS / 4, LINK.time_for(6000 * frame.len() as u64));
}

#[test]
fn bulk_waits_for_a_burst_and_small_flows_and_acks_do_not() {
    let mut rig = rig_with(ShaperKind::Edt, RULES);
    rig.plans.egress.expected_burst_bytes = LINK.bytes_in(MS * 30);
    rig.advance(MS);
    burst(&rig, 10);
    assert_near(rig.send(&bulk()).delay, MS * 30);
    assert_eq!(rig.send(&Frame::to("10.1.0.2:22").carrying(vec![1; 50])).delay, Duration::ZERO);
    assert_eq!(rig.send(&Frame::to("10.1.0.4:2049")).delay, Duration::ZERO);

    rig.advance(MS * 31);
    assert_eq!(rig.send(&bulk()).delay, Duration::ZERO);
}

#[test]
fn light_flows_skip_bulks_queue_at_no_more_than_its_floor() {
    let rig = Rig::new(ShaperKind::Edt, RULES);
    (0..40).for_each(|_| drop(rig.send_sized(&bulk(), GSO_BYTES)));
    let waits = |host| !rig.send(&data(&format!("10.1.1.{host}:2049"))).delay.is_zero();
    // Two milliseconds of a twentieth of the link.
    assert_eq!((0..100).position(waits), Some(9));
}

#[test]
fn vip_and_standard_keep_to_their_ceilings() {
    for (lane, peer) in [("vip", "10.1.0.3:5000"), ("standard", "10.1.0.3:80")] {
        let rig = Rig::new(ShaperKind::Edt, &format!("[lanes.{lane}]\nceiling = '10%'\n{RULES}"));
        let delays: Vec<_> =
            (0..12).map(|_| rig.send_sized(&data(peer), GSO_BYTES).delay).collect();
        assert_near(delays[11] - delays[1], MS * 50);
    }
}

#[test]
fn standard_has_its_floor_during_a_burst() {
    let rig = Rig::new(ShaperKind::Edt, RULES);
    burst(&rig, 45);
    let delays = [(); 3].map(|()| rig.send_sized(&data("10.1.0.2:80"), GSO_BYTES).delay);
    assert!(delays[0].is_zero());
    assert_near(delays[2], MS * 20);
}

#[test]
fn a_lanes_dscp_is_written_only_if_asked_for_and_keeps_the_ecn_bits() {
    let marking = format!("[lanes.vip]\ndscp = 'af31'\n[lanes.bulk]\ndscp = 0\n{RULES}");
    for (shaper, config, expected) in [
        (ShaperKind::Edt, RULES, [10, 10, 10]),
        (ShaperKind::None, &marking, [10, 10, 10]),
        (ShaperKind::Edt, &marking, [26, 10, 0]),
        (ShaperKind::Htb, &marking, [26, 10, 0]),
    ] {
        let rig = Rig::new(shaper, config);
        for host in ["10.1.0.2", "[fd01::2]"] {
            for (port, dscp) in [5000, 80, 2049].into_iter().zip(expected) {
                let frame =
                    Frame { dscp: 10, ecn: ECT, vlan_tags: 1, ..data(&format!("{host}:{port}")) };
                assert_eq!(rig.send(&frame).frame, Frame { dscp, ..frame }.bytes());
            }
        }
    }
}

#[test]
fn a_forecast_window_holds_until_a_burst_proves_it_wrong() {
    for (early_burst, expected) in [(false, MS * 20), (true, Duration::ZERO)] {
        let mut rig = rig_with(ShaperKind::Edt, RULES);
        rig.plans.egress.windows =
            vec![Window { start: rig.now + MS * 10, end: rig.now + MS * 30 }];
        burst(&rig, early_burst.into());
        rig.advance(MS * 10);
        assert_eq!(rig.send(&bulk()).delay, expected);
    }
}

#[test]
fn a_flow_keeps_its_order_when_its_lane_changes() {
    let mut rig = rig_with(ShaperKind::Edt, RULES);
    burst(&rig, 10);
    let held = rig.send(&bulk()).delay;
    rig.configure("[[rule]]\nlane = 'vip'\nport = 2049");
    assert!(held >= MS * 10 && rig.send(&bulk()).delay >= held);
}

#[test]
fn a_sockets_own_pacing_is_kept_and_a_foreign_stamp_is_replaced() {
    let rig = Rig::new(ShaperKind::Edt, RULES);
    let stamped =
        |tstamp| rig.run(Hook::Egress, &bulk().bytes(), Skb { tstamp, ..Default::default() });
    assert_eq!(stamped((rig.now + MS * 7).nanos()).delay, MS * 7);
    assert!(stamped(1_800_000_000_000_000_000).delay <= MS * 7);
    assert_eq!(rig.totals().counters.foreign_stamp, 1);
    assert_eq!(rig.send(&data("10.1.0.9:2049")).delay, Duration::ZERO);
}

#[test]
fn a_queue_is_marked_and_then_bounded() {
    for (frame, limit) in
        [(bulk(), MS * 100), (data("[fd01::2]:2049"), MS * 100), (bulk().udp(), MS * 25)]
    {
        let rig = Rig::new(ShaperKind::Edt, RULES);
        let (capable, marked) =
            (Frame { ecn: ECT, ..frame.clone() }, Frame { ecn: CE, ..frame.clone() });
        let sent: Vec<_> = (0..300).map(|_| rig.send_sized(&capable, GSO_BYTES)).collect();
        let (passed, dropped): (Vec<_>, Vec<_>) =
            sent.iter().partition(|sent| sent.verdict == TC_NEXT);

        for sent in &passed {
            let expected = if sent.delay > MS * 2 { &marked } else { &capable };
            assert!(
                sent.frame == expected.bytes() && sent.delay <= limit,
                "after {:?}",
                sent.delay
            );
        }
        assert!(passed[passed.len() - 1].delay > limit - MS);
        assert!(dropped.iter().all(|sent| sent.verdict == TC_DROP));
        assert_eq!(rig.totals().lanes.egress.bulk.dropped, dropped.len() as u64);
    }
}

#[test]
fn a_packet_that_cannot_be_marked_is_left_alone() {
    let rig = Rig::new(ShaperKind::Edt, RULES);
    assert!((0..50).all(|_| rig.send_sized(&bulk(), GSO_BYTES).frame == bulk().bytes()));
}

#[test]
fn without_the_daemon_only_floors_and_ceilings_remain() {
    let mut rig = rig_with(ShaperKind::Edt, RULES);
    rig.plans.egress.windows = vec![Window { start: rig.now, end: rig.now + LEASE + MS * 50 }];
    rig.advance(Duration::ZERO);
    rig.advance_with_no_daemon(LEASE - MS);
    assert!(rig.send_sized(&bulk(), GSO_BYTES).delay > MS * 50);
    rig.advance_with_no_daemon(MS);
    assert_eq!(rig.send_sized(&data("10.1.0.9:2049"), GSO_BYTES).delay, Duration::ZERO);
    assert_eq!(rig.totals().counters.lease_expired, 1);
}

#[test]
fn htb_classes_follow_the_lane_and_the_lease() {
    let mut rig = rig_with(ShaperKind::Htb, RULES);
    let table = [
        (
            Frame::to("10.1.0.3:1").carrying(gloo_notice()),
            htb_class::HTB_VIP,
            htb_class::HTB_STATIC_VIP,
        ),
        (data("10.1.0.2:22"), htb_class::HTB_STANDARD_LIGHT, htb_class::HTB_STATIC_STANDARD),
        (bulk(), htb_class::HTB_BULK_DATA, htb_class::HTB_STATIC_BULK),
        (data("10.1.0.5:2049"), htb_class::HTB_BULK_LIGHT, htb_class::HTB_STATIC_BULK),
        (Frame::to("10.1.0.4:2049"), htb_class::HTB_BULK_ACKS, htb_class::HTB_STATIC_BULK),
    ];
    for leased in [true, false] {
        for (frame, adaptive, fixed) in &table {
            let (skb, class) = (rig.send(frame).skb, if leased { adaptive } else { fixed });
            assert_eq!((skb.priority, skb.tstamp), (0x7669_0000 | class.0, 0));
        }
        rig.advance_with_no_daemon(LEASE);
    }
}

#[test]
fn observing_changes_nothing() {
    let rig = Rig::new(ShaperKind::None, &format!("[lanes.bulk]\nceiling = '1mbit'\n{RULES}"));
    let frame = Frame { ecn: ECT, ..bulk() };
    for _ in 0..100 {
        let sent = rig.send_sized(&frame, GSO_BYTES);
        assert_eq!((sent.verdict, sent.skb.tstamp, sent.skb.priority), (TC_NEXT, 0, 0));
        assert_eq!(sent.frame, frame.bytes());
    }
}

#[test]
fn a_syn_that_asks_for_ecn_is_not_itself_capable() {
    let rig = Rig::new(ShaperKind::Edt, "");
    for peer in ["10.1.0.2:1", "[fd01::2]:1"] {
        let with = |flags, ecn| Frame { flags, ecn, ..Frame::to(peer) };
        assert_eq!(rig.send(&with(SYN | ECE, ECT)).frame, with(SYN | ECE, 0).bytes());
        assert_eq!(rig.send(&with(SYN | ACK | ECE, ECT)).frame, with(SYN | ACK | ECE, ECT).bytes());
    }
}
