//! A flow that has sent many packets is examined only now and then, and must still follow changes.

use viplane::datapath::{Hook, ShaperKind, Skb, Volume};
use viplane::policy::Lane::{Bulk, Standard, Vip};

use crate::frame::{ACK, FIN, Frame};
use crate::rig::{HOOKS, MS, Rig};
use crate::shape::{GSO_BYTES, data};
use crate::wire::{gloo, opening};

const ALL_GATHER_PREFIX: u64 = 2;
const REDUCE_PREFIX: u64 = 3;

/// The clock stands still, so what follows falls in the same tick.
fn make_routine(rig: &Rig, hook: Hook, frame: &Frame) {
    let bytes = if hook == Hook::Egress { frame.bytes() } else { frame.reversed().bytes() };
    (0..300).for_each(|_| drop(rig.run(hook, &bytes, Skb::default())));
}

#[test]
fn its_next_packet_follows_a_new_rule_a_new_dscp_and_a_close() {
    for hook in HOOKS {
        let (mut rig, frame) = (Rig::new(ShaperKind::None, ""), data("10.1.0.2:80"));
        make_routine(&rig, hook, &frame);
        assert_eq!(rig.lane_at(hook, &frame), Standard);

        rig.configure("[[rule]]\nlane = 'vip'\ndscp = 46\n[[rule]]\nlane = 'bulk'\nport = 80");
        assert_eq!(rig.lane_at(hook, &frame), Bulk);
        let marked = Frame { dscp: 46, ..frame };
        assert_eq!(rig.lane_at(hook, &marked), Vip);
        rig.lane_at(hook, &Frame { flags: FIN | ACK, ..marked });
        assert!(rig.flow(40_000).is_closed());
    }
}

#[test]
fn its_next_packet_follows_a_new_mark() {
    let (rig, frame) =
        (Rig::new(ShaperKind::None, "[[rule]]\nlane = 'bulk'\nmark = 7"), data("10.1.0.2:80"));
    make_routine(&rig, Hook::Egress, &frame);
    rig.run(Hook::Egress, &frame.bytes(), Skb { mark: 7, ..Skb::default() });
    assert_eq!(rig.flow(40_000).lane(), Bulk);
}

#[test]
fn a_header_among_its_tensors_still_names_a_collective() {
    let (rig, tensor) = (Rig::new(ShaperKind::None, ""), data("10.1.0.2:1"));
    rig.lane_after(Hook::Egress, &opening(&tensor, &[&gloo(2, 4, 1024)]));
    make_routine(&rig, Hook::Egress, &tensor);
    rig.send(&tensor.clone().carrying(gloo(2, ALL_GATHER_PREFIX, 1024)));
    rig.send(&tensor.carrying([gloo(1, REDUCE_PREFIX, 1024), vec![1; 1024]].concat()));
    let named: Vec<_> = rig.flow(40_000).collectives().collect();
    assert_eq!(named, ["all-reduce", "all-gather", "reduce"]);
}

#[test]
fn all_its_bytes_are_counted_and_make_it_heavy_even_if_an_ack_opens_each_tick() {
    let (mut rig, frame) = (Rig::new(ShaperKind::None, ""), data("10.1.0.2:80"));
    let ack = Frame::to("10.1.0.2:80").reversed();
    for _ in 0..150 {
        rig.advance(MS + MS / 10);
        rig.receive(&ack);
        (0..3).for_each(|_| drop(rig.send_sized(&frame, GSO_BYTES)));
    }
    let flow = rig.flow(40_000);
    assert_eq!((flow.volume(), flow.bytes.egress), (Volume::Heavy, 450 * u64::from(GSO_BYTES)));
}
