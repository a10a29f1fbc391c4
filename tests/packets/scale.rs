//! Many flows and many rules. Too slow for an emulator, so the guests skip this file.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use viplane::datapath::{Hook, ShaperKind, Skb};
use viplane::policy::Lane::{Bulk, Standard, Vip};

use crate::frame::{Frame, gloo_notice};
use crate::rig::Rig;
use crate::wire::{self, http, opening, tls_hello};

const TABLE: u64 = 110_592;
const RESERVED: u64 = 8192;

fn to_host(number: u64, port: u16) -> Frame {
    Frame {
        to: SocketAddr::new(Ipv4Addr::from(0x0b00_0000 + number as u32).into(), port),
        ..Frame::to("10.0.0.2:1")
    }
}

fn noise(random: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; random.usize(1..=most)];
    random.fill(&mut bytes);
    bytes
}

/// Mostly zeros and small numbers, as binary protocols and tensors are.
fn sparse(random: &mut Rng) -> Vec<u8> {
    let byte = |_| if random.u8(..) < 200 { 0 } else { random.u8(..4) << (4 * random.u8(..2)) };
    (0..48).map(byte).collect()
}

#[test]
fn none_of_a_million_ordinary_flows_is_vip() {
    let (mut rig, mut random) = (Rig::new(ShaperKind::None, ""), Rng::with_seed(1));
    for number in 0..1_000_000 {
        let name = format!("{}.example.org", random.u32(..));
        let frame = to_host(number, if number % 100 == 7 { 4791 } else { random.u16(1..) });
        let later = if random.bool() { noise(&mut random, 100) } else { sparse(&mut random) };
        let frames = match number % 8 {
            0 => opening(
                &frame,
                &[&http(&format!("GET /{name}"), &[&format!("Host: {name}")]), &later],
            ),
            1 => opening(&frame, &[&tls_hello(&name, random.usize(..100)), &later]),
            2 => opening(&frame, &[b"SSH-2.0-OpenSSH_9.2\r\n", &later]),
            3 => vec![frame.udp().carrying(
                [&noise(&mut random, 2)[..], &[1, 0, 0, 1], &[0; 6], name.as_bytes()].concat(),
            )],
            4 => opening(&frame, &[&vec![0; random.usize(1..200)], &[0; 48]]),
            5 => opening(&frame, &[&noise(&mut random, 200), &later]),
            6 => vec![frame.carrying(later)],
            _ => vec![frame.udp().carrying(noise(&mut random, 200))],
        };
        frames.iter().for_each(|frame| drop(rig.run(Hook::Egress, &frame.bytes(), Skb::default())));
        if number % 100_000 == 99_999 {
            rig.advance(Duration::from_secs(200));
            rig.tables.flows().unwrap().sweep(rig.now, drop).unwrap();
        }
    }
    let totals = rig.totals();
    assert_eq!((totals.lanes.egress.vip.packets, totals.counters.flow_table_full), (0, 0));
    assert!(totals.lanes.egress.standard.packets > 2_000_000);
}

#[test]
fn ten_thousand_rules_place_a_hundred_thousand_flows() {
    let rule = |number: u64| {
        let (peer, lane) =
            (to_host(number, 0).to.ip(), if number.is_multiple_of(2) { "vip" } else { "bulk" });
        format!("[[rule]]\nlane = '{lane}'\npeer = '{peer}'\nport = '10000-10004'\n")
    };
    let rig = Rig::new(ShaperKind::None, &(0..10_000).map(rule).collect::<String>());
    for number in 0..100_000 {
        rig.send(&to_host(number / 10, 10_000 + (number % 10) as u16));
    }
    let counts = rig.tables.flows().unwrap().sweep(rig.now, drop).unwrap();
    assert_eq!((counts.vip, counts.bulk, counts.standard), (25_000, 25_000, 50_000));
}

#[test]
fn a_flood_evicts_no_vip_flow_and_leaves_room_for_more() {
    let rig = Rig::new(ShaperKind::None, "");
    let job = Frame::to("10.1.0.2:1");
    rig.lane_after(Hook::Egress, &opening(&job, &[&wire::nccl()]));
    (0..TABLE).for_each(|number| drop(rig.send(&to_host(number, 2049))));
    assert_eq!(rig.totals().counters.flow_table_full, RESERVED + 1);
    assert_eq!(
        [0, TABLE].map(|number| rig.lane_at(Hook::Xdp, &to_host(number, 2049))),
        [Bulk, Standard]
    );

    let next_job = Frame::to("10.1.0.2:2");
    rig.lane_after(Hook::Egress, &opening(&next_job, &wire::nccl().chunks(8).collect::<Vec<_>>()));
    (0..2 * RESERVED)
        .for_each(|number| drop(rig.send(&to_host(number, 1).carrying(gloo_notice()))));
    assert_eq!([job, next_job].map(|frame| rig.lane_at(Hook::Xdp, &frame)), [Vip; 2]);
    assert_eq!(rig.lane_at(Hook::Egress, &to_host(TABLE, 1).carrying(gloo_notice())), Standard);
}
