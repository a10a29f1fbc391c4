//! Flows and their lanes. The packets layer runs them through each program, and the system layer
//! sends them to a device.

use viplane::policy::Lane::{self, Bulk, Standard, Vip};

use crate::frame::{Fragment, Frame, Tunnel, gloo_notice};
use crate::wire::{self, http, opening, tls_hello};

pub const CONFIG: &str = r#"
[[rule]]
lane = "vip"
peer = "10.20.0.9"
[[rule]]
lane = "bulk"
port = 2050
peer = ["10.20.0.0/16", "fd20::/32"]
[[rule]]
lane = "bulk"
port = "6800-7300"
protocol = "tcp"
[[rule]]
lane = "standard"
port = 22
[[rule]]
lane = "bulk"
dscp = "cs1"

[[signature]]
name = "ours"
lane = "vip"
offset = 2
hex = "c0 ?? ee 10-1f"
[[signature]]
name = "our-datagrams"
lane = "bulk"
protocol = "udp"
text = "BLOB"
[[signature]]
name = "our-store"
lane = "bulk"
server_name = "*.store.example"
text = "GET /datasets/"
"#;

pub struct Case {
    pub name: String,
    /// At the node's end, and no other case's.
    pub port: u16,
    /// As they leave the node. The last is in `lane`.
    pub frames: Vec<Frame>,
    pub lane: Lane,
    pub reason: &'static str,
}

type Row = (&'static str, Vec<Frame>, Lane, &'static str);

fn peer() -> Frame {
    Frame::to("10.1.0.2:5000")
}

fn says(bytes: &[u8]) -> Vec<Frame> {
    opening(&peer(), &[bytes])
}

fn rules() -> Vec<Row> {
    let row = |name, frame, lane| {
        (name, vec![frame], lane, if lane == Standard { "default" } else { "rule" })
    };
    vec![
        row("no rule", Frame::to("10.1.0.2:80"), Standard),
        row("port and peer", Frame::to("10.20.3.4:2050"), Bulk),
        row("the same over UDP", Frame::to("10.20.3.4:2050").udp(), Bulk),
        row("the same over IPv6", Frame::to("[fd20::5]:2050"), Bulk),
        row("the port alone", Frame::to("10.21.0.1:2050"), Standard),
        row("the peer alone", Frame::to("10.20.3.4:2051"), Standard),
        row("the first match wins", Frame::to("10.20.0.9:2050"), Vip),
        row("below a range", Frame::to("10.1.0.2:6799"), Standard),
        row("a range's first", Frame::to("10.1.0.2:6800"), Bulk),
        row("a range's last", Frame::to("[fd01::2]:7300"), Bulk),
        row("above a range", Frame::to("10.1.0.2:7301"), Standard),
        row("another protocol", Frame::to("10.1.0.2:7000").udp(), Standard),
        row("a DSCP", Frame { dscp: 8, ..peer() }, Bulk),
        row("one over IPv6", Frame { dscp: 8, ..Frame::to("[fd01::2]:1") }, Bulk),
        row("another DSCP", Frame { dscp: 9, ..peer() }, Standard),
        (
            "a rule beats the payload",
            opening(&Frame::to("10.1.0.2:22"), &[&wire::nccl()]),
            Standard,
            "rule",
        ),
    ]
}

fn payloads() -> Vec<Row> {
    let plain = |name, frames| (name, frames, Standard, "default");
    let midway = |bytes: Vec<u8>| {
        vec![peer().carrying(vec![7; 100]), Frame { seq: 101, ..peer().carrying(bytes) }]
    };
    let altered = |at: usize| {
        let mut notice = gloo_notice();
        notice[at] ^= 0x20;
        midway(notice)
    };
    let roce = |bytes| vec![Frame::to("10.1.0.2:4791").udp().carrying(bytes)];
    vec![
        ("Gloo, midway", midway(gloo_notice()), Vip, "gloo"),
        (
            "Gloo's data, midway",
            midway([wire::gloo(1, 6, 900), vec![1; 900]].concat()),
            Vip,
            "gloo",
        ),
        ("Open MPI, midway", midway(wire::mpi_message(-12)), Vip, "open-mpi"),
        ("RoCEv2", roce(wire::roce()), Vip, "roce"),
        ("an old mount", vec![Frame::to("10.1.0.2:2049")], Bulk, "nfs"),
        (
            "a job on storage's port",
            opening(&Frame::to("10.1.0.2:3260"), &[&wire::nccl()]),
            Vip,
            "nccl",
        ),
        ("the operator's bytes", says(&[1, 2, 0xc0, 3, 0xee, 0x1f]), Vip, "signature"),
        (
            "the operator's datagram",
            vec![peer().udp().carrying(b"BLOB1".into())],
            Bulk,
            "signature",
        ),
        ("the operator's name", says(&tls_hello("a.b.store.example", 1300)), Bulk, "signature"),
        ("the operator's path", opening(&peer(), &[b"GET /data", b"sets/1"]), Bulk, "signature"),
        plain("a byte out of range", says(&[1, 2, 0xc0, 3, 0xee, 0x20])),
        plain("a datagram's bytes over TCP", says(b"BLOB1")),
        plain("Gloo's bytes over UDP", vec![peer().udp().carrying(gloo_notice())]),
        plain("a wrong length", altered(0)),
        plain("a wrong opcode", altered(8)),
        plain("a wrong slot", altered(23)),
        plain("zeros", says(&[0; 200])),
        plain("zeros to RoCE's port", roce(vec![0; 80])),
        plain("magic that is not first", opening(&peer(), &[b"x", &wire::nccl()])),
        plain("magic midway", midway(wire::nccl())),
        plain("a short pattern with no handshake", vec![peer().carrying(vec![0, 28, 0x50])]),
        plain("another RPC program", says(&wire::rpc_call(100_000))),
        plain("another of Amazon's", says(&tls_hello("ec2.us-east-1.amazonaws.com", 0))),
        plain("a name that only ends alike", says(&tls_hello("nothuggingface.co", 0))),
        plain("a name that only starts alike", says(&tls_hello("s3.amazonaws.com.example", 0))),
        plain("a name that is too long", says(&tls_hello(&("a".repeat(300) + ".hf.co"), 0))),
        plain(
            "a web page",
            says(&http("GET /", &["Host: example.org", "Referer: s3.amazonaws.com"])),
        ),
        plain("a small upload", says(&http("POST /", &["Host: a", "Content-Length: 4000000"]))),
        plain(
            "a header in the body",
            says(&[http("POST /", &["Host: a"]), b"\nx-amz-a: b".into()].concat()),
        ),
        plain(
            "Gloo's bytes in an upload",
            opening(&peer(), &[&http("PUT /", &["Host: a"]), &gloo_notice()]),
        ),
        (
            "Gloo's bytes in a file",
            opening(&peer(), &[&wire::rpc_call(100_003), &gloo_notice()]),
            Bulk,
            "nfs",
        ),
    ]
}

fn layers() -> Vec<Row> {
    let ipv6 = || Frame::to("[fd01::2]:5000");
    let nccl = |name, like: Frame| (name, opening(&like, &[&wire::nccl()]), Vip, "nccl");
    let tunnel = |port, to: &str| {
        let from = if to.contains(':') { "fd09::1" } else { "10.9.0.1" };
        Some(Tunnel { from: from.parse().unwrap(), to: to.parse().unwrap(), port, vni: 42 })
    };
    let fragments = |peer, id| {
        let whole = Frame::to(peer).udp().carrying(vec![1; 100]);
        [Fragment::First(id), Fragment::Last(id)]
            .map(|part| Frame { fragment: Some(part), ..whole.clone() })
            .into()
    };
    vec![
        nccl("a VLAN tag", Frame { vlan_tags: 1, ..peer() }),
        nccl("QinQ", Frame { vlan_tags: 2, ..ipv6() }),
        nccl("IP options", Frame { extras: 10, ..peer() }),
        nccl("TCP options", Frame { options: vec![1; 40], ..peer() }),
        nccl("six extension headers", Frame { extras: 6, ..ipv6() }),
        nccl("BIG TCP", Frame { is_big: true, ..peer() }),
        nccl("BIG TCP with a jumbo header", Frame { is_big: true, extras: 1, ..ipv6() }),
        nccl("VXLAN", Frame { tunnel: tunnel(4789, "10.9.0.2"), ..peer() }),
        nccl("VXLAN on Linux's port", Frame { tunnel: tunnel(8472, "10.9.0.2"), ..ipv6() }),
        nccl("Geneve", Frame { tunnel: tunnel(6081, "fd09::2"), vlan_tags: 1, ..peer() }),
        (
            "a rule on an inner flow",
            vec![Frame { tunnel: tunnel(4789, "10.9.0.2"), ..Frame::to("10.20.3.4:2050") }],
            Bulk,
            "rule",
        ),
        (
            "a rule on a tunnel's peer",
            vec![Frame { tunnel: tunnel(6081, "10.20.0.9"), ..peer() }],
            Vip,
            "rule",
        ),
        ("IPv4 fragments", fragments("10.20.3.4:2050", 7), Bulk, "rule"),
        ("IPv6 fragments", fragments("[fd20::5]:2050", 8), Bulk, "rule"),
    ]
}

pub fn table() -> Vec<Case> {
    let collectives = ["nccl", "gloo", "tcpstore", "open-mpi", "ucx"];
    let greetings = wire::greetings().into_iter().map(|(stack, bytes)| {
        (stack, says(&bytes), if collectives.contains(&stack) { Vip } else { Bulk }, stack)
    });
    let case = |((name, mut frames, lane, reason), port): (Row, u16)| {
        frames.iter_mut().for_each(|frame| frame.from.set_port(port));
        Case { name: format!("{name} ({port})"), port, frames, lane, reason }
    };
    let rows = [rules(), payloads(), layers(), greetings.collect()].concat();
    rows.into_iter().zip(20_000..).map(case).collect()
}
