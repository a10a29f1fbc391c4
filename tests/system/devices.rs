//! The classifier on real devices: each way to receive, tunnels, and no Ethernet header.

use std::fs::File;
use std::io::{Read, Write};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use viplane::lab::{Daemon, Host, Side, Transfer};

use crate::frame::{ETHERNET_BYTES, Frame};
use crate::rig::{
    BULK_RULE, Rig, VIPLANE, assert_flows, assert_verdict, device, eventually, flows,
};
use crate::table::{CONFIG, table};
use crate::wire;
use crate::workloads::run_lines;

/// Sends frames to the node from the other end of its cable. They are not for its address, so
/// they end there.
fn inject(rig: &Rig, frames: impl Iterator<Item = Vec<u8>>) {
    let open = || {
        let devices = nix::ifaddrs::getifaddrs()?.filter(|device| device.interface_name == "port1");
        let address = devices.filter_map(|device| device.address?.as_link_addr().copied()).next();
        Ok((socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?, address))
    };
    let (socket, address) = rig.fabric.router(Side::Near).enter(open).unwrap();
    for frame in frames {
        sendto(socket.as_raw_fd(), &frame, &address.unwrap(), MsgFlags::empty()).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn native_xdp_generic_xdp_and_tc_agree_on_the_table() {
    let cases = table();
    let frames =
        || cases.iter().flat_map(|case| &case.frames).map(|frame| frame.reversed().bytes());
    let counts =
        [("native", "xdp_native"), ("generic", "xdp_generic"), ("off", "tc")].map(|(xdp, hook)| {
            let rig = Rig::new();
            rig.run("ip link set e0 mtu 1600");
            run_lines(rig.fabric.router(Side::Near), "ip link set port1 mtu 1600").unwrap();
            let daemon = rig.start(CONFIG, &["--xdp", xdp]);
            assert_eq!(device(&daemon)["ingress_hook"], hook);
            inject(&rig, frames());

            let counts = || {
                ["vip", "standard", "bulk"]
                    .map(|lane| device(&daemon)["ingress"][lane]["packets"].as_u64().unwrap())
            };
            eventually("all have come", || counts().iter().sum::<u64>() == frames().count() as u64);
            let flows = flows(&daemon);
            for case in &cases {
                let flow = flows.iter().find(|flow| flow["local_port"] == case.port).unwrap();
                assert!(
                    flow["lane"] == case.lane.name() && flow["reason"] == case.reason,
                    "{} at {hook}: {flow}",
                    case.name
                );
            }
            counts()
        });
    assert_eq!([counts[0]; 3], counts);
}

/// `ends` gives the tunnel's settings toward the other host.
pub fn assert_inner_flows_are_told_apart(kind: &str, ends: impl Fn(&Host) -> String) {
    let rig = Rig::new();
    let [node, peer] = [(&rig.node, &rig.peer, 1), (&rig.peer, &rig.node, 2)].map(|(host, other, number)| {
        let address = format!("10.78.0.{number}");
        let made = format!("ip link add inner up mtu 1400 type {kind} id 42 {}\nip address add {address}/24 dev inner", ends(other));
        run_lines(host, &made).unwrap();
        Host { address: address.parse().unwrap(), ..host.clone() }
    });
    let daemon = rig.start("", &[]);
    let [mut job, _listening] = node.connect(&peer, 5000).unwrap();
    job.write_all(&wire::nccl()).unwrap();
    let checkpoint = Transfer::start(&node, &peer, 5001, 1).unwrap();

    let flow = assert_verdict(&daemon, 5000, "vip", "nccl");
    let tunnel = serde_json::json!({ "kind": kind, "vni": 42, "peer": rig.peer.address });
    assert!(flow["tunnel"] == tunnel && flow["bytes"]["ingress"] != 0, "{flow}");
    assert_verdict(&daemon, 5001, "bulk", "heavy");
    assert_flows(&checkpoint);
}

#[test]
fn flows_in_vxlan_have_lanes_of_their_own() {
    assert_inner_flows_are_told_apart("vxlan", |other| {
        format!("remote {} dstport 4789", other.address)
    });
}

#[test]
fn all_fragments_of_a_datagram_take_its_lane_and_its_dscp() {
    let rig = Rig::new();
    let daemon = rig.start(&format!("[lanes.bulk]\ndscp = 'cs1'\n{BULK_RULE}"), &[]);
    let rule = "[[rule]]\nlane = 'vip'\ndscp = 8";
    let receiving =
        Daemon::configured(Path::new(VIPLANE), &rig.peer, None, rule, &["--observe"]).unwrap();
    for (node, peer) in
        [(rig.node.clone(), rig.peer.clone()), (rig.node.over_ipv6(), rig.peer.over_ipv6())]
    {
        node.connect(&peer, 0).unwrap();
        let [from, to] = [&node, &peer]
            .map(|host| host.netns.enter(|| Ok(UdpSocket::bind((host.address, 2049))?)).unwrap());
        to.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
        from.send_to(&[1; 6000], to.local_addr().unwrap()).unwrap();
        assert_eq!(to.recv(&mut [0; 7000]).unwrap(), 6000);
    }
    eventually("five fragments of each are counted at both ends", || {
        device(&daemon)["egress"]["bulk"]["packets"] == 10
            && device(&receiving)["ingress"]["vip"]["packets"] == 10
    });
}

fn open_tun(name: &str) -> anyhow::Result<File> {
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the request has the size that the call reads and writes, and outlives it.
    nix::errno::Errno::result(unsafe {
        libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request)
    })?;
    Ok(tun)
}

#[test]
fn a_device_with_no_ethernet_header_is_classified_both_ways() {
    let rig = Rig::new();
    rig.node.netns.set_sysctl("ipv6/conf/default/disable_ipv6", "1").unwrap();
    let mut tun = rig.node.netns.enter(|| open_tun("t0")).unwrap();
    rig.run("ip link set t0 up\nip address add 10.79.0.1/24 dev t0");
    let daemon = rig.start(&format!("[lanes.bulk]\ndscp = 10\n{BULK_RULE}"), &["--iface", "t0"]);

    let socket = rig.node.netns.enter(|| Ok(UdpSocket::bind("10.79.0.1:0")?)).unwrap();
    socket.send_to(b"out", "10.79.0.2:2049").unwrap();
    let mut sent = [0; 100];
    assert_eq!((tun.read(&mut sent).unwrap(), sent[1] >> 2), (31, 10));
    assert_eq!(assert_verdict(&daemon, 2049, "bulk", "rule")["iface"], "t0");

    for frame in wire::opening(&Frame::to("10.79.0.2:5000").reversed(), &[&wire::nccl()]) {
        tun.write_all(&frame.bytes()[ETHERNET_BYTES..]).unwrap();
    }
    assert_verdict(&daemon, 5000, "vip", "nccl");
}
