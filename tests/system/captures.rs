//! `viplane explain --pcap`.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;
use viplane::lab::Transfer;

use crate::frame::{ETHERNET_BYTES, Frame};
use crate::rig::{Ran, Rig, eventually};
use crate::table::{CONFIG, table};
use crate::wire;
use crate::workloads::Process;

const ETHERNET: u32 = 1;

fn pcap(link: u32, frames: &[Vec<u8>], order: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let version = if order(1)[0] == 1 { 0x0004_0002 } else { 0x0002_0004 };
    let mut file = [0xa1b2_c3d4, version, 0, 0, 65_535, link].map(order).concat();
    for (number, frame) in (0..).zip(frames) {
        file.extend(
            [1_800_000_000, number, frame.len() as u32, frame.len() as u32].map(order).concat(),
        );
        file.extend(frame);
    }
    file
}

fn pcapng(frames: &[Vec<u8>]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let length = (12 + 4 * words.len() + data.len().next_multiple_of(4)) as u32;
        let mut block: Vec<u8> =
            [&[kind, length], words].concat().into_iter().flat_map(u32::to_le_bytes).collect();
        block.extend(data);
        block.resize(length as usize - 4, 0);
        [block, length.to_le_bytes().into()].concat()
    };
    let head = [
        block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]),
        block(1, &[ETHERNET, 0], &[]),
    ];
    let packets = (0..).zip(frames).map(|(number, frame)| {
        block(6, &[0, 0, number, frame.len() as u32, frame.len() as u32], frame)
    });
    head.into_iter().chain(packets).flatten().collect()
}

fn explain(rig: &Rig, capture: &[u8], flags: &str) -> (Ran, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("c.toml"), CONFIG).unwrap();
    std::fs::write(folder.path().join("c.pcap"), capture).unwrap();
    let ran = rig.viplane(
        folder.path(),
        format!("explain --json --pcap c.pcap --config c.toml {flags}").trim(),
    );
    let flows =
        serde_json::from_str::<Value>(&ran.stdout).unwrap_or_default()["flows"].as_array().cloned();
    (ran, flows.unwrap_or_default())
}

fn table_frames(turn: fn(&Frame) -> Frame) -> Vec<Vec<u8>> {
    table().iter().flat_map(|case| &case.frames).map(|frame| turn(frame).bytes()).collect()
}

#[test]
fn every_format_gives_the_tables_lanes() {
    let rig = Rig::new();
    let (sent, received) = (table_frames(Frame::clone), table_frames(Frame::reversed));
    let cooked = |header: fn(&[u8]) -> Vec<u8>| {
        let one = |frame: &Vec<u8>| {
            [header(&frame[12..ETHERNET_BYTES]), frame[ETHERNET_BYTES..].into()].concat()
        };
        received.iter().map(one).collect::<Vec<_>>()
    };
    for (format, capture, flags) in [
        ("pcap", pcap(ETHERNET, &sent, u32::to_le_bytes), ""),
        (
            "big-endian",
            pcap(ETHERNET, &received, u32::to_be_bytes),
            "--local 10.0.0.1,10.9.0.1,fd00::1,fd09::1",
        ),
        ("pcapng", pcapng(&sent), ""),
        ("cooked", pcap(113, &cooked(|kind| [&[0; 14], kind].concat()), u32::to_le_bytes), ""),
        ("cooked 2", pcap(276, &cooked(|kind| [kind, &[0; 18]].concat()), u32::to_le_bytes), ""),
    ] {
        let (ran, flows) = explain(&rig, &capture, flags);
        assert_eq!((ran.code, flows.len()), (0, table().len()), "{format}: {}", ran.stderr);
        for case in table() {
            let flow = flows.iter().find(|flow| flow["local_port"] == case.port).unwrap();
            assert!(
                flow["lane"] == case.lane.name() && flow["reason"] == case.reason,
                "{format}, {}: {flow}",
                case.name
            );
        }
    }
}

#[test]
fn a_damaged_capture_gives_the_flows_so_far_and_says_so() {
    let rig = Rig::new();
    let frames: Vec<_> =
        (1..=3).map(|port| Frame::to(&format!("10.1.0.2:{port}")).bytes()).collect();
    let (old, new) = (pcap(ETHERNET, &frames, u32::to_le_bytes), pcapng(&frames));
    let overlong = [&old[..], &[0xff; 100]].concat();
    for (capture, count, said) in [
        (&old[..old.len() - 1], 2, "after 2 packets, it is cut short"),
        (&new[..new.len() - 80], 2, "after 2 packets, it is cut short"),
        (&overlong, 3, "after 3 packets, it is damaged"),
        (&pcap(105, &frames, u32::to_le_bytes), 0, "its link type is 105"),
        (&old[..10], 0, "ends within its header"),
        (&[], 0, "it is empty"),
        (&[0x1f, 0x8b, 8, 0], 0, "it is compressed"),
    ] {
        let (ran, flows) = explain(&rig, capture, "");
        assert!(
            ran.code == 1 && flows.len() == count && ran.stderr.contains(said),
            "{said}: {}",
            ran.stderr
        );
    }
}

#[test]
fn two_connections_on_the_same_ports_are_both_shown() {
    let frames = [wire::nccl(), wire::rpc_call(100_003)].into_iter().zip([0, 1000]).flat_map(
        |(greeting, shift)| {
            let frames = wire::opening(&Frame::to("10.1.0.2:1"), &[&greeting]).into_iter();
            frames.map(move |frame| Frame { seq: frame.seq.wrapping_add(shift), ..frame }.bytes())
        },
    );
    let (_, flows) = explain(&Rig::new(), &pcapng(&frames.collect::<Vec<_>>()), "");
    assert_eq!(flows.iter().map(|flow| &flow["reason"]).collect::<Vec<_>>(), ["nfs", "nccl"]);
}

/// Its packets are merged and cut to a short snapshot, and only their times show the transfer.
#[test]
fn what_tcpdump_wrote_on_this_machine_gives_the_daemons_verdicts() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let recording = ["e0", "any"].map(|device| {
        let script =
            format!("exec tcpdump -Z root -U --immediate-mode -s 150 -i {device} -w {device} 2>&1");
        let mut tcpdump = rig.node.netns.command("sh");
        let tcpdump = Process::start(
            tcpdump.args(["-c", &script]).current_dir(&folder).stderr(Stdio::null()),
        )
        .unwrap();
        tcpdump.wait_for("listening on").unwrap();
        (device, tcpdump)
    });
    let [mut job, _far] = rig.node.connect(&rig.peer, 1001).unwrap();
    job.write_all(&wire::nccl()).unwrap();
    let checkpoint = Transfer::start(&rig.node, &rig.peer, 1002, 1).unwrap();
    eventually("enough is sent", || checkpoint.received_bytes() > 3_000_000);
    drop(checkpoint);

    for (device, tcpdump) in recording {
        drop(tcpdump);
        let (_, flows) = explain(&rig, &std::fs::read(folder.path().join(device)).unwrap(), "");
        let verdict =
            |flow: &Value| format!("{} {}", flow["remote_port"], flow["reason"].as_str().unwrap());
        assert_eq!(
            flows.iter().map(verdict).collect::<Vec<_>>(),
            ["1002 heavy", "1001 nccl"],
            "on {device}"
        );
    }
}
