use std::time::Duration;

use viplane::datapath::{Cause, Hook, ShaperKind, Skb};
use viplane::policy::Lane::{self, Bulk, Standard, Vip};

use crate::frame::{Frame, SYN, gloo_notice};
use crate::rig::{MS, Rig, TC_NEXT, XDP_PASS};

const HOOKS: [Hook; 3] = [Hook::Egress, Hook::Ingress, Hook::Xdp];
const RULES: &str = r#"
[[rule]]
lane = "vip"
peer = "10.20.0.9"
[[rule]]
lane = "bulk"
port = 2049
peer = ["10.20.0.0/16", "fd20::/32"]
[[rule]]
lane = "bulk"
port = "6800-7300"
protocol = "tcp"
[[rule]]
lane = "standard"
port = 22
"#;

fn table() -> Vec<(&'static str, Frame, Lane)> {
    let gloo = |peer| Frame::to(peer).carrying(gloo_notice());
    let altered = |at: usize| {
        let mut frame = gloo("10.1.0.2:5000");
        frame.payload[at] ^= 0x20;
        frame
    };
    let from_port = |port, mut frame: Frame| {
        frame.from.set_port(port);
        frame
    };
    vec![
        ("no rule", Frame::to("10.1.0.2:80"), Standard),
        ("port and peer", Frame::to("10.20.3.4:2049"), Bulk),
        ("the same over UDP", Frame::to("10.20.3.4:2049").udp(), Bulk),
        ("the same over IPv6", Frame::to("[fd20::5]:2049"), Bulk),
        ("the port at our end", from_port(2049, Frame::to("10.20.3.4:999")), Bulk),
        ("the port alone", Frame::to("10.21.0.1:2049"), Standard),
        ("the peer alone", Frame::to("10.20.3.4:2050"), Standard),
        ("the first match wins", Frame::to("10.20.0.9:2049"), Vip),
        ("below a range", Frame::to("10.1.0.2:6799"), Standard),
        ("a range's first", Frame::to("10.1.0.2:6800"), Bulk),
        ("a range's last", Frame::to("[fd01::2]:7300"), Bulk),
        ("above a range", Frame::to("10.1.0.2:7301"), Standard),
        ("another protocol", Frame::to("10.1.0.2:7000").udp(), Standard),
        ("two VLAN tags", Frame { vlan_tags: 2, ..Frame::to("10.20.3.5:2049") }, Bulk),
        ("Gloo", gloo("10.1.0.2:5001"), Vip),
        ("Gloo over IPv6", gloo("[fd01::2]:5001"), Vip),
        ("a rule beats Gloo", gloo("10.1.0.2:22"), Standard),
        ("Gloo's bytes over UDP", gloo("10.1.0.2:5002").udp(), Standard),
        ("a wrong length", altered(0), Standard),
        ("a wrong opcode", altered(8), Standard),
        ("a wrong slot", altered(23), Standard),
        ("zeros", Frame::to("10.1.0.2:5003").carrying(vec![0; 200]), Standard),
    ]
}

#[test]
fn every_hook_gives_the_same_lane() {
    for hook in HOOKS {
        let rig = Rig::new(ShaperKind::Edt, RULES);
        for (name, frame, lane) in table() {
            assert_eq!(rig.lane_at(hook, &frame), lane, "{name}, at {hook:?}");
        }
    }
}

#[test]
fn a_flow_keeps_its_lane_in_both_directions_until_a_new_syn() {
    let rig = Rig::new(ShaperKind::Edt, "");
    let ack = Frame::to("10.1.0.2:5000");
    assert_eq!(rig.lane_at(Hook::Xdp, &ack.clone().carrying(gloo_notice())), Vip);
    assert_eq!(HOOKS.map(|hook| rig.lane_at(hook, &ack)), [Vip; 3]);

    let events = rig.tables.events().unwrap().poll(Duration::ZERO).unwrap();
    let told: Vec<_> =
        events.iter().map(|e| (e.flow.local, e.flow.remote, e.lane, e.cause)).collect();
    assert_eq!(told, [(ack.from, ack.to, Vip, Cause::Gloo)]);

    assert_eq!(rig.lane_at(Hook::Egress, &Frame { flags: SYN, seq: 77, ..ack.clone() }), Standard);
    assert_eq!(rig.lane_at(Hook::Egress, &ack), Standard);
}

#[test]
fn a_live_flow_follows_new_rules() {
    let mut rig = Rig::new(ShaperKind::Edt, "");
    let frame = Frame::to("10.20.3.4:2049");
    for (rules, lane) in
        [(RULES, Bulk), ("", Standard), ("[[rule]]\nlane = 'vip'\nport = 2049", Vip)]
    {
        rig.configure(rules);
        assert_eq!(rig.lane_at(Hook::Egress, &frame), lane);
    }
}

#[test]
fn only_a_flow_that_keeps_sending_heavily_becomes_bulk() {
    let mut rig = Rig::new(ShaperKind::None, "");
    let data = |peer| Frame::to(peer).carrying(vec![1; 1400]);
    let flows = [
        ("a transfer", data("10.1.0.2:1"), 60_000, 150, Bulk),
        ("one large reply", data("10.1.0.2:2"), 60_000, 50, Standard),
        ("a slow stream", Frame::to("10.1.0.2:3").carrying(vec![1; 20]), 100, 150, Standard),
        ("WireGuard", data("10.1.0.2:51820").udp(), 60_000, 150, Standard),
    ];
    for (name, frame, wire_len, milliseconds, lane) in &flows {
        for _ in 0..*milliseconds {
            rig.send_sized(frame, *wire_len);
            rig.advance(MS);
        }
        assert_eq!(rig.lane_at(Hook::Egress, frame), *lane, "{name}");
    }
    rig.advance(MS * 6000);
    assert_eq!(rig.lane_at(Hook::Egress, &flows[0].1), Standard);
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
fn no_damaged_packet_is_lost_or_changed() {
    let (mut rig, table) = (Rig::new(ShaperKind::Edt, RULES), table());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut frame = table[random.usize(..table.len())].1.bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(14..frame.len());
            frame[at] = random.u8(..);
        }
        // The kernel refuses to run a frame that lacks a whole IP header.
        frame.truncate(random.usize(54..200));
        rig.advance(MS);
        for hook in HOOKS {
            let sent = rig.run(hook, &frame, Skb::default());
            let pass = if hook == Hook::Xdp { XDP_PASS } else { TC_NEXT };
            assert_eq!((sent.verdict, &sent.frame), (pass, &frame));
        }
    }
    assert!(rig.totals().counters.malformed > 0);
}

#[test]
fn idle_flows_are_swept_and_vip_ones_last() {
    let mut rig = Rig::new(ShaperKind::None, "");
    rig.send(&Frame::to("10.1.0.2:1"));
    rig.send(&Frame::to("10.1.0.2:2").carrying(gloo_notice()));
    for (seconds, expected) in [(100, (1, 1)), (100, (1, 0)), (3600, (0, 0))] {
        rig.advance(Duration::from_secs(seconds));
        let counts = rig.tables.flows().unwrap().sweep(rig.now).unwrap();
        assert_eq!((counts.vip, counts.standard), expected);
    }
}
