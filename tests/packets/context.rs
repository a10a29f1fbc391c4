//! Marks, trust, and the kernel's half of rules on owners.

use viplane::datapath::{Hook, OwnerAnswer, ShaperKind, Skb};
use viplane::policy::Lane::{self, Bulk, Standard, Vip};

use crate::frame::{Frame, SYN};
use crate::rig::{HOOKS, Rig};
use crate::wire::{self, opening};

const PORT: u16 = 40_000;

fn answer(rig: &Rig, rule: Option<(usize, Lane)>, is_trusted: bool) {
    let answer = OwnerAnswer { rule, is_trusted, is_final: true, ..Default::default() };
    rig.tables
        .flows()
        .unwrap()
        .update(&rig.flow(PORT), rig.editions.latest().0, Some(answer))
        .unwrap();
}

#[test]
fn a_mark_moves_both_directions_and_may_change() {
    let rig = Rig::new(
        ShaperKind::None,
        "[[rule]]\nlane = 'vip'\nmark = 0x17\ndscp = 26
         [[rule]]\nlane = 'bulk'\nmark = ['0x10/0xf0', 3]\nport = 80",
    );
    for (mark, dscp, lane) in [
        (0, 0, Standard),
        (0x1217, 26, Bulk),
        (0x17, 26, Vip),
        (0x17, 0, Bulk),
        (3, 0, Bulk),
        (0x23, 0, Standard),
    ] {
        let frame = Frame::to("10.1.0.2:80");
        rig.run(
            Hook::Egress,
            &Frame { dscp, ..frame.clone() }.bytes(),
            Skb { mark, ..Skb::default() },
        );
        assert_eq!(rig.lane_at(Hook::Xdp, &frame), lane, "mark {mark:#x}, DSCP {dscp}");
    }
}

#[test]
fn only_a_trusted_peer_is_detected_as_vip() {
    for hook in HOOKS {
        let mut rig = Rig::new(ShaperKind::None, "[trust]\npeer = ['10.1.0.0/24', 'fd01::/16']");
        let greets = |rig: &Rig, peer, bytes: &[u8]| {
            rig.lane_after(hook, &opening(&Frame::to(peer), &[bytes]))
        };
        assert_eq!(greets(&rig, "10.1.0.2:1", &wire::nccl()), Vip);
        assert_eq!(greets(&rig, "[fd01::2]:1", &wire::nccl()), Vip);
        assert_eq!(greets(&rig, "10.1.1.2:1", &wire::nccl()), Standard);
        assert_eq!(greets(&rig, "10.1.1.2:2", &wire::rpc_call(100_003)), Bulk);

        rig.configure("[trust]\npeer = '10.1.1.2'");
        assert_eq!(
            ["10.1.0.2:1", "10.1.1.2:1"].map(|peer| rig.lane_at(hook, &Frame::to(peer))),
            [Standard, Vip]
        );
    }
}

#[test]
fn a_flow_is_not_vip_until_its_owner_is_known_to_be_trusted() {
    let (rig, frame) = (Rig::new(ShaperKind::None, "[trust]\nuser = 7"), Frame::to("10.1.0.2:1"));
    assert_eq!(rig.lane_after(Hook::Egress, &opening(&frame, &[&wire::nccl()])), Standard);
    for (is_trusted, lane) in [(false, Standard), (true, Vip)] {
        answer(&rig, None, is_trusted);
        assert_eq!(rig.lane_at(Hook::Xdp, &frame), lane);
    }
}

#[test]
fn an_owners_rule_takes_its_place_in_the_order_and_holds_over_a_reload() {
    let config = "[[rule]]\nlane = 'vip'\nuser = 1\n[[rule]]\nlane = 'standard'\nport = 1\n[[rule]]\nlane = 'bulk'\nuser = 2";
    let (mut rig, frame) = (Rig::new(ShaperKind::None, config), Frame::to("10.1.0.2:1"));
    rig.send(&frame);
    for (rule, expected) in [((2, Bulk), "#2"), ((0, Vip), "#1")] {
        answer(&rig, Some(rule), true);
        assert_eq!(rig.verdict(PORT).rule.unwrap(), expected);
    }
    rig.configure(config);
    assert_eq!(rig.lane_at(Hook::Egress, &frame), Vip);
    rig.configure("");
    assert_eq!(rig.lane_at(Hook::Egress, &frame), Standard);
}

#[test]
fn a_late_answer_does_not_reach_the_next_connection() {
    let (mut rig, frame) =
        (Rig::new(ShaperKind::None, "[[rule]]\nlane = 'vip'\nuser = 1"), Frame::to("10.1.0.2:1"));
    rig.send(&frame);
    let asking = rig.flow(PORT);
    rig.advance(crate::rig::MS);
    rig.send(&Frame { flags: SYN, ..frame.clone() });
    let answer = OwnerAnswer { rule: Some((0, Vip)), is_final: true, ..Default::default() };
    rig.tables.flows().unwrap().update(&asking, asking.generation(), Some(answer)).unwrap();
    assert_eq!(rig.lane_at(Hook::Egress, &frame), Standard);
}
