//! Signatures and server names, however the stream is cut up.

use std::time::Duration;

use viplane::datapath::{Hook, News, ShaperKind};
use viplane::policy::Lane::{Bulk, Standard, Vip};

use crate::frame::Frame;
use crate::rig::{HOOKS, Rig};
use crate::wire::{self, opening, tls_hello};

fn from_port(port: u16) -> Frame {
    let mut frame = Frame::to("10.1.0.2:5000");
    frame.from.set_port(port);
    frame
}

/// Plays each opening on a port of its own, and returns the stacks in the same order.
fn stacks_of(rig: &Rig, openings: &[Vec<&[u8]>], reorder: impl Fn(&mut [Frame])) -> Vec<String> {
    for (port, pieces) in (10_000..).zip(openings) {
        let mut frames = opening(&from_port(port), pieces);
        reorder(&mut frames[1..]);
        let hook = HOOKS[usize::from(port) % HOOKS.len()];
        for frame in frames {
            let frame = if hook == Hook::Egress { frame } else { frame.reversed() };
            rig.run(hook, &frame.bytes(), Default::default());
        }
    }
    let mut flows = rig.tables.flows().unwrap().select(|_| true).unwrap();
    flows.sort_by_key(|flow| flow.id().local.port());
    let name =
        |flow| viplane::report::Verdict::of(flow, &rig.editions, None).stack.unwrap_or_default();
    flows.iter().map(name).collect()
}

#[test]
fn a_greeting_may_be_cut_anywhere_and_have_more_behind_it() {
    let greetings: Vec<_> = wire::greetings()
        .into_iter()
        .map(|(stack, bytes)| (stack, [bytes, vec![0xee; 30]].concat()))
        .collect();
    let (mut openings, mut expected) = (Vec::new(), Vec::new());
    for (stack, bytes) in &greetings {
        openings.extend((1..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]));
        openings.push(bytes.chunks(1).collect());
        expected.resize(openings.len(), *stack);
    }
    assert_eq!(stacks_of(&Rig::new(ShaperKind::None, ""), &openings, |_| ()), expected);
}

#[test]
fn a_signatures_pieces_may_come_in_any_order() {
    let greetings: Vec<_> =
        wire::greetings().into_iter().take_while(|greeting| greeting.0 != "s3").collect();
    let openings: Vec<_> = greetings.iter().map(|(_, bytes)| bytes.chunks(3).collect()).collect();
    let expected: Vec<_> = greetings.iter().map(|greeting| greeting.0).collect();
    assert_eq!(stacks_of(&Rig::new(ShaperKind::None, ""), &openings, <[Frame]>::reverse), expected);
}

#[test]
fn a_hello_longer_than_a_segment_gives_its_name_despite_a_retransmission() {
    let (rig, hello) = (Rig::new(ShaperKind::None, ""), tls_hello("huggingface.co", 1800));
    let frames = opening(&from_port(1), &hello.chunks(1400).collect::<Vec<_>>());
    let lanes = [0, 1, 1, 2].map(|number| rig.lane_at(Hook::Egress, &frames[number]));
    assert_eq!(lanes, [Standard, Standard, Standard, Bulk]);
    assert_eq!(rig.verdict(1).server_name.unwrap(), "huggingface.co");
}

#[test]
fn the_server_may_speak_first() {
    let rig = Rig::new(ShaperKind::None, "");
    rig.lane_after(Hook::Egress, &opening(&from_port(1), &[]));
    let mut reply = opening(&from_port(1), &[b"@RSYNCD: 31.0\n"]);
    reply[0].flags |= crate::frame::ACK;
    assert_eq!(rig.lane_after(Hook::Xdp, &reply), Bulk);
}

#[test]
fn live_flows_follow_new_signatures() {
    let mut rig = Rig::new(ShaperKind::None, "");
    rig.lane_after(Hook::Egress, &opening(&from_port(1), &[&tls_hello("minio.example", 0)]));
    rig.lane_after(Hook::Egress, &opening(&from_port(2), &[&wire::rpc_call(100_003)]));
    let named = "[[signature]]\nname = 'minio'\nlane = 'bulk'\nserver_name = 'MinIO.example'";
    let moved = "[[signature]]\nname = 'nfs'\nlane = 'standard'";
    for (config, lanes) in
        [("", [Standard, Bulk]), (named, [Bulk, Bulk]), (moved, [Standard, Standard])]
    {
        rig.configure(config);
        assert_eq!(
            [1, 2].map(|port| rig.lane_at(Hook::Egress, &from_port(port))),
            lanes,
            "{config}"
        );
    }
}

#[test]
fn a_collective_is_reported_once_and_only_where_the_wire_names_it() {
    let rig = Rig::new(ShaperKind::None, "");
    let gloo = [4, 4, 2, 0, 6, 7].map(|prefix| wire::gloo(2, prefix, 64));
    let mpi = [-12, -10, -22, -17, -16, -12, -40, 5].map(wire::mpi_message);
    let nccl = [wire::nccl(), gloo[0].clone(), mpi[0].clone()];
    let ring = rig.tables.events().unwrap();
    for (port, messages, expected) in [
        (1, &gloo[..], &["all-reduce", "all-gather", "broadcast", "barrier"][..]),
        (2, &mpi, &["all-reduce", "all-gather", "reduce-scatter", "broadcast", "barrier"]),
        (3, &nccl, &[]),
    ] {
        let pieces: Vec<&[u8]> = messages.iter().map(Vec::as_slice).collect();
        assert_eq!(rig.lane_after(Hook::Egress, &opening(&from_port(port), &pieces)), Vip);
        let news = ring
            .poll(Duration::ZERO)
            .unwrap()
            .into_iter()
            .filter(|news| news.0 == News::Collective);
        assert_eq!(
            news.flat_map(|(_, flow)| flow.untold_collectives()).collect::<Vec<_>>(),
            expected
        );
    }
}
