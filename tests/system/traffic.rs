//! Real sockets through the daemon. Rates are judged in tests/pacing and in the benchmarks.

use std::io::{IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg, setsockopt, sockopt};
use viplane::lab::{Collective, Host, Step, Transfer};

use crate::rig::{BULK_RULE, Cgroup, Rig, assert_flows, bind, device, eventually};

#[test]
fn a_job_and_a_checkpoint_are_told_apart_with_no_config() {
    let rig = Rig::new();
    let mut daemon = rig.start("", &[]);
    for (node, peer) in
        [(rig.node.clone(), rig.peer.clone()), (rig.node.over_ipv6(), rig.peer.over_ipv6())]
    {
        let checkpoint = Transfer::start(&node, &peer, 0, 2).unwrap();
        let step = Step { compute: Duration::from_millis(100), jitter: 0.0, bytes: 200_000 };
        Collective::connect([&node, &peer], step, 1)
            .unwrap()
            .run(Duration::from_secs(2), || false)
            .unwrap();
        for (lane, reason) in [("vip", "gloo"), ("bulk", "heavy")] {
            let flow = daemon.wait_for(|e| {
                e["reason"] == reason && e["remote_addr"] == peer.address.to_string()
            });
            assert_eq!(flow.unwrap()["lane"], lane);
        }
        assert_flows(&checkpoint);
    }
    daemon.wait_for(|event| event["type"] == "burst" && event["forecast"].is_object()).unwrap();
    daemon.wait_for(|event| event["reason"] == "burst" && event["rate_bps"] == 0).unwrap();
    daemon.wait_for(|event| event["reason"] == "gap").unwrap();
}

/// Also on a connection that is older than the daemon, whose handshake it never saw.
#[test]
fn data_arrives_intact_under_lowered_windows_in_both_directions() {
    let mut rig = Rig::new();
    rig.fabric.set_rate(crate::rig::RATE.scaled(0.5)).unwrap();
    let older = rig.node.connect(&rig.peer, 2049).unwrap();
    let daemon = rig.start(BULK_RULE, &[]);
    let newer = rig.node.over_ipv6().connect(&rig.peer.over_ipv6(), 2049).unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    let data: Vec<u8> = (0..3_000_000).map(|_| random.u8(..)).collect();
    for [node, peer] in [older, newer] {
        for (direction, mut from, mut to) in [("egress", &node, &peer), ("ingress", &peer, &node)] {
            let lowered = || device(&daemon)[direction]["bulk"]["windows_lowered"].as_u64();
            let (before, mut received) = (lowered(), vec![0; data.len()]);
            thread::scope(|scope| {
                scope.spawn(|| from.write_all(&data).unwrap());
                to.read_exact(&mut received).unwrap();
            });
            assert!(received == data && lowered() > before, "{direction}");
        }
    }
    assert!(rig.run("nstat --ignore --zeros --noupdate TcpInCsumErrors").contains(" 0 "));
}

#[test]
fn every_packet_of_a_flood_is_delivered_or_counted_also_if_forwarded() {
    const PACKETS: u64 = 2000;
    let rig = Rig::new();
    let daemon = rig.start(&format!("[lanes.bulk]\nceiling = '1mbit'\n{BULK_RULE}"), &[]);
    let receiver = bind(&rig.peer, 2049);
    receiver.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let mut lost = 0;
    for host in [rig.node.clone(), container(&rig)] {
        // Packets that wait for ARP are dropped elsewhere.
        host.connect(&rig.peer, 0).unwrap();
        let sender = bind(&host, 0);
        let delivered = thread::scope(|scope| {
            let counting =
                scope.spawn(|| std::iter::from_fn(|| receiver.recv(&mut [0; 1000]).ok()).count());
            for _ in 0..PACKETS {
                sender.send_to(&[1; 1000], receiver.local_addr().unwrap()).unwrap();
            }
            counting.join().unwrap() as u64
        });
        assert!(delivered > 0 && delivered < PACKETS / 2, "{delivered} were delivered");
        lost += PACKETS - delivered;
        eventually("the counts add up", || device(&daemon)["egress"]["bulk"]["dropped"] == lost);
    }
    assert_eq!(device(&daemon)["qdisc_dropped"], 0);
}

fn container(rig: &Rig) -> Host {
    Host { netns: rig.container(), address: "10.77.1.9".parse().unwrap(), ..rig.node.clone() }
}

#[test]
fn a_packet_with_a_wall_clock_stamp_is_delivered_also_during_a_pause() {
    let rig = Rig::new();
    let (daemon, receiver) = (rig.start(BULK_RULE, &[]), bind(&rig.peer, 2049));
    receiver.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    let senders = [bind(&rig.node, 0), bind(&container(&rig), 0)];
    let wall_clock = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    for command in ["resume", "pause"] {
        assert_eq!(rig.command(&daemon, &format!("{command} --state-dir .")).code, 0);
        for sender in &senders {
            setsockopt(
                sender,
                sockopt::TxTime,
                &libc::sock_txtime { clockid: libc::CLOCK_TAI, flags: 0 },
            )
            .unwrap();
            sender.connect(receiver.local_addr().unwrap()).unwrap();
            let stamp = [ControlMessage::TxTime(&wall_clock)];
            sendmsg::<()>(
                sender.as_raw_fd(),
                &[IoSlice::new(b"x")],
                &stamp,
                MsgFlags::empty(),
                None,
            )
            .unwrap();
            assert_eq!(receiver.recv(&mut [0; 2]).unwrap(), 1);
        }
        assert_flows(&rig.checkpoint());
    }
}

#[test]
fn connections_negotiate_ecn_unless_a_rule_keeps_them_from_bulk() {
    let (rig, cgroup) = (Rig::new(), Cgroup::new());
    let config = format!("negotiate_ecn = {:?}\n[[rule]]\nlane = 'vip'\nport = 5000", cgroup.0);
    let _daemon = rig.start(&config, &[]);
    for (from, to, port, expected) in [
        (&rig.node, rig.peer.clone(), 2049, true),
        (&rig.node, rig.peer.over_ipv6(), 2049, true),
        (&rig.node, rig.peer.clone(), 5000, false),
        (&rig.peer, rig.node.clone(), 2049, false),
    ] {
        let _listener =
            to.netns.enter(|| Ok(std::net::TcpListener::bind((to.address, port))?)).unwrap();
        let script = format!(
            "echo $$ >{}/cgroup.procs; exec 3<>/dev/tcp/{}/{port}; ss -tino state established dport = {port}",
            cgroup.0.display(),
            to.address,
        );
        let sockets = from.netns.command("bash").args(["-ec", &script]).output().unwrap().stdout;
        let sockets = String::from_utf8(sockets).unwrap();
        assert!(sockets.contains("cubic") && sockets.contains(" ecn ") == expected, "{sockets}");
    }
    assert_eq!(rig.run("cat /proc/sys/net/ipv4/tcp_ecn"), "2\n");
}
