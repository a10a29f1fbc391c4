use std::time::Duration;

use viplane::datapath::{Cause, Hook, News, ShaperKind, Skb};
use viplane::policy::Lane::{Bulk, Standard, Vip};

use crate::frame::{ACK, FIN, Frame, SYN, gloo_notice};
use crate::rig::{HOOKS, MS, Rig, TC_NEXT, XDP_PASS};
use crate::table::{CONFIG, table};
use crate::wire;

#[test]
fn every_hook_gives_every_packet_the_same_lane() {
    let lanes = HOOKS.map(|hook| {
        let rig = Rig::new(ShaperKind::Edt, CONFIG);
        let play = |case: &crate::table::Case| {
            let lanes: Vec<_> = case.frames.iter().map(|frame| rig.lane_at(hook, frame)).collect();
            let got = (lanes[lanes.len() - 1], rig.verdict(case.port).reason);
            assert_eq!(got, (case.lane, case.reason.into()), "{}, at {hook:?}", case.name);
            lanes
        };
        table().iter().map(play).collect::<Vec<_>>()
    });
    assert!(lanes[0] == lanes[1] && lanes[0] == lanes[2]);
}

#[test]
fn a_flow_keeps_its_lane_in_both_directions_until_a_new_syn() {
    let rig = Rig::new(ShaperKind::Edt, "");
    let ack = Frame::to("10.1.0.2:5000");
    assert_eq!(rig.lane_at(Hook::Xdp, &ack.clone().carrying(gloo_notice())), Vip);
    assert_eq!(HOOKS.map(|hook| rig.lane_at(hook, &ack)), [Vip; 3]);

    let events = rig.tables.events().unwrap().poll(Duration::ZERO).unwrap();
    let told: Vec<_> =
        events.iter().map(|(news, flow)| (*news, flow.id().remote, flow.cause())).collect();
    assert_eq!(told, [News::Lane, News::Collective].map(|news| (news, ack.to, Cause::Stack)));

    assert_eq!(rig.lane_at(Hook::Egress, &Frame { flags: SYN, seq: 77, ..ack.clone() }), Standard);
    assert_eq!(rig.lane_at(Hook::Egress, &ack), Standard);
}

#[test]
fn a_repeated_syn_changes_nothing_and_a_closed_connection_leaves_nothing() {
    let rig = Rig::new(ShaperKind::None, "");
    let ack = Frame::to("10.1.0.2:5000");
    let opened = wire::opening(&ack, &[&wire::nccl()]);
    for next in [opened[0].clone(), Frame { flags: SYN | ACK, seq: 9, ..ack.clone() }] {
        assert_eq!(rig.lane_after(Hook::Egress, &opened), Vip);
        assert_eq!(rig.lane_at(Hook::Egress, &opened[0]), Vip);
        assert_eq!(rig.lane_at(Hook::Egress, &Frame { flags: FIN | ACK, ..ack.clone() }), Vip);
        assert_eq!(rig.lane_at(Hook::Egress, &next), Standard);
    }
}

#[test]
fn a_live_flow_follows_new_rules() {
    let mut rig = Rig::new(ShaperKind::Edt, "");
    let frame = Frame::to("10.20.3.4:2050");
    for (rules, lane) in
        [(CONFIG, Bulk), ("", Standard), ("[[rule]]\nlane = 'vip'\nport = 2050", Vip)]
    {
        rig.configure(rules);
        assert_eq!(rig.lane_at(Hook::Egress, &frame), lane);
    }
}

/// Sends a GSO packet in each millisecond, and has it acknowledged.
fn pour(rig: &mut Rig, frame: &mut Frame, wire_len: u32, milliseconds: u32) {
    for _ in 0..milliseconds {
        rig.send_sized(frame, wire_len);
        frame.seq += frame.payload.len() as u32;
        rig.receive(&Frame { ack_seq: frame.seq, ..frame.reversed().carrying(Vec::new()) });
        rig.advance(MS);
    }
}

fn opened(rig: &Rig, frame: Frame) -> Frame {
    rig.send(&Frame { flags: SYN, seq: 0, ..frame.clone().carrying(Vec::new()) });
    frame
}

#[test]
fn only_a_flow_that_keeps_sending_heavily_becomes_bulk() {
    let mut rig = Rig::new(ShaperKind::None, "[[rule]]\nlane = 'bulk'\nport = 51821");
    let data = |peer| Frame::to(peer).carrying(vec![1; 1400]);
    let wireguard = |peer| Frame::to(peer).udp().carrying([&[4, 0, 0, 0], &[7; 1400][..]].concat());
    let flows = [
        ("a transfer", data("10.1.0.2:1"), 60_000, 150, Bulk),
        ("one over UDP", data("10.1.0.2:1").udp(), 60_000, 150, Bulk),
        ("one large reply", data("10.1.0.2:2"), 60_000, 50, Standard),
        ("a slow stream", Frame::to("10.1.0.2:3").carrying(vec![1; 20]), 100, 150, Standard),
        ("WireGuard on any port", wireguard("10.1.0.2:4"), 60_000, 150, Standard),
        ("WireGuard under a rule", wireguard("10.1.0.2:51821"), 60_000, 150, Bulk),
        ("IPsec", Frame { protocol: 50, ..data("10.1.0.2:5") }, 60_000, 150, Standard),
        ("IPsec over UDP", data("10.1.0.2:4500").udp(), 60_000, 150, Standard),
        ("OpenVPN over TCP", data("10.1.0.2:1194"), 60_000, 150, Standard),
    ];
    for (name, frame, wire_len, milliseconds, lane) in flows {
        let mut frame = opened(&rig, frame);
        pour(&mut rig, &mut frame, wire_len, milliseconds);
        assert_eq!(rig.lane_at(Hook::Egress, &frame), lane, "{name}");
    }
    rig.advance(MS * 6000);
    assert_eq!(rig.lane_at(Hook::Egress, &data("10.1.0.2:1")), Standard);
}

#[test]
fn a_flow_that_rests_between_bursts_is_demoted_only_beside_a_known_job() {
    let mut rig = Rig::new(ShaperKind::None, "");
    let mut frame = opened(&rig, Frame::to("10.1.0.2:1").carrying(vec![1; 1400]));
    for (has_job, lane) in [(false, Standard), (true, Bulk)] {
        for _ in 0..2 {
            if has_job {
                rig.send(
                    &Frame::to("10.1.0.2:2").carrying([gloo_notice(), vec![0; 1400]].concat()),
                );
            }
            rig.advance(MS * 80);
            pour(&mut rig, &mut frame, 60_000, 150);
        }
        assert_eq!(rig.lane_at(Hook::Egress, &frame), lane);
    }
}

#[test]
fn a_heavy_flow_whose_handshake_is_gone_waits_for_word_of_its_owner() {
    use viplane::datapath::{JobTie, OwnerAnswer};
    for (job_tie, lane) in [
        (JobTie::None, Bulk),
        (JobTie::Unknown, Standard),
        (JobTie::Member, Standard),
        (JobTie::Receives, Standard),
        (JobTie::Sends, Vip),
    ] {
        let mut rig = Rig::new(ShaperKind::None, "");
        let mut frame = Frame::to("10.1.0.2:40001").carrying(vec![1; 1400]);
        pour(&mut rig, &mut frame, 60_000, 150);
        assert_eq!(rig.lane_at(Hook::Egress, &frame), Standard);

        let [(News::OwnerWanted, flow)] =
            rig.tables.events().unwrap().poll(Duration::ZERO).unwrap()[..]
        else {
            panic!("it did not ask once");
        };
        let answer = OwnerAnswer { job_tie, is_trusted: true, job: 0, is_final: true, rule: None };
        rig.tables.flows().unwrap().update(&flow, flow.generation(), Some(answer)).unwrap();
        assert_eq!(rig.lane_at(Hook::Egress, &frame), lane, "{job_tie:?}");

        // A server that answers is no rank of NCCL's.
        if job_tie == JobTie::Sends {
            assert_eq!(rig.lane_at(Hook::Ingress, &frame), Standard);
        }
    }
}

#[test]
fn what_belongs_to_no_lane_passes_and_is_counted() {
    let rig = Rig::new(ShaperKind::Edt, "");
    let patched = |peer, changes: &[(usize, u8)]| {
        let mut bytes = Frame::to(peer).bytes();
        changes.iter().for_each(|&(at, value)| bytes[at] = value);
        bytes
    };
    let frames = [
        patched("10.1.0.2:1", &[(13, 0x06)]),           // ARP
        patched("[fd01::2]:1", &[(20, 58), (54, 135)]), // a neighbour solicitation
        patched("10.1.0.2:1", &[(14, 0x44)]),           // an IP header that is too short
        patched("10.1.0.2:1", &[(46, 0xf0)]),           // a TCP header longer than the packet
        Frame::to("10.1.0.2:1").bytes()[..40].to_vec(),
    ];
    for hook in HOOKS {
        for frame in &frames {
            let sent = rig.run(hook, frame, Skb::default());
            let pass = if hook == Hook::Xdp { XDP_PASS } else { TC_NEXT };
            assert_eq!((sent.verdict, &sent.frame, sent.skb.tstamp), (pass, frame, 0));
        }
    }
    let counters = rig.totals().counters;
    assert_eq!((counters.not_ip, counters.link_control, counters.malformed), (3, 3, 9));
}

#[test]
fn no_damaged_packet_is_lost_or_changed_beyond_its_marks() {
    let marking = format!("[lanes.vip]\ndscp = 26\n[lanes.bulk]\ndscp = 8\n{CONFIG}");
    let frames: Vec<Frame> = table().into_iter().flat_map(|case| case.frames).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for (config, most_changed) in [(CONFIG, 0), (&marking, 4)] {
        let mut rig = Rig::new(ShaperKind::Edt, config);
        // In their order, so that damage also meets half-read openings and names.
        for whole in frames.iter().cycle().take(6 * frames.len()) {
            let mut frame = whole.bytes();
            for _ in 0..random.usize(0..4) {
                let at = random.usize(14..frame.len().min(200));
                frame[at] = random.u8(..);
            }
            // The kernel refuses to run a frame that lacks a whole IP header.
            frame.resize(frame.len().max(54), 0);
            frame.truncate(if random.bool() {
                random.usize(54..=frame.len())
            } else {
                frame.len()
            });
            rig.advance(MS);
            for hook in HOOKS {
                let sent = rig.run(hook, &frame, Skb::default());
                let pass = if hook == Hook::Xdp { XDP_PASS } else { TC_NEXT };
                assert_eq!((sent.verdict, sent.frame.len()), (pass, frame.len()));

                // The traffic class lies in IP's first two bytes, and IPv4's checksum at 10.
                let ip = 14 + 4 * if whole.tunnel.is_some() { 0 } else { whole.vlan_tags };
                let marks = &[ip, ip + 1, ip + 10, ip + 11]
                    [..if hook == Hook::Egress { most_changed } else { 0 }];
                let changed: Vec<_> =
                    (0..frame.len()).filter(|&at| frame[at] != sent.frame[at]).collect();
                assert!(changed.iter().all(|at| marks.contains(at)), "{changed:?} of {frame:02x?}");
            }
        }
        assert!(rig.totals().counters.malformed > 0);
    }
}

#[test]
fn idle_flows_are_swept_and_vip_ones_last() {
    let mut rig = Rig::new(ShaperKind::None, "");
    rig.send(&Frame::to("10.1.0.2:1"));
    rig.send(&Frame::to("10.1.0.2:2").carrying(gloo_notice()));
    for (seconds, expected) in [(100, (1, 1)), (100, (1, 0)), (3600, (0, 0))] {
        rig.advance(Duration::from_secs(seconds));
        let counts = rig.tables.flows().unwrap().sweep(rig.now, drop).unwrap();
        assert_eq!((counts.vip, counts.standard), expected);
    }
}
