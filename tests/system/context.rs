//! Rules and trust by a socket's owner, with real processes.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use nix::sys::socket::{setsockopt, sockopt};
use viplane::lab::{Host, Netns};

use crate::rig::{Cgroup, Rig, assert_verdict};
use crate::wire;
use crate::workloads::Process;

const NOBODY: u32 = 65_534;

/// A shell that has connected to the server, and sends what `printf` makes of `greeting`.
fn client(
    from: &Netns,
    cgroup: &Cgroup,
    uid: u32,
    server: &Host,
    port: u16,
    greeting: &str,
) -> (Process, TcpStream) {
    let listener = server.netns.enter(|| Ok(TcpListener::bind((server.address, port))?)).unwrap();
    let talk = format!(
        "exec 3<>/dev/tcp/{}/{port}; printf '{greeting}' >&3; echo connected; read -r",
        server.address
    );
    let script = format!(
        "echo $$ >{}/cgroup.procs; exec setpriv --reuid {uid} bash -ec \"$0\"",
        cgroup.0.display()
    );
    let process = Process::start(from.command("bash").args(["-ec", &script, &talk])).unwrap();
    process.wait_for("connected").unwrap();
    (process, listener.accept().unwrap().0)
}

#[test]
fn rules_find_opened_connections_by_cgroup_user_and_process() {
    let (rig, top) = (Rig::new(), Cgroup::new());
    let older = client(&rig.node.netns, &top, NOBODY, &rig.peer, 1001, "");
    let config = format!(
        "[[rule]]\nname = 'job'\nlane = 'vip'\ncgroup = '{}/job_4*'
         [[rule]]\nname = 'guest'\nlane = 'bulk'\nuser = 'nobody'
         [[rule]]\nname = 'shell'\nlane = 'bulk'\nprocess = 'b?sh'\nport = [1004, 1005]",
        top.0.display()
    );
    let daemon = rig.start(&config, &[]);
    (&older.1).write_all(b"still here").unwrap();
    assert_eq!(assert_verdict(&daemon, 1001, "bulk", "rule")["rule"], "guest");

    // Made after the start, and made again with a new id.
    for port in [1002, 1003] {
        let job = top.child("job_42");
        let step = job.child("step_0");
        let (process, _server) =
            client(&rig.node.netns, &step, NOBODY, &rig.peer.over_ipv6(), port, "x");
        let owner = &assert_verdict(&daemon, port, "vip", "rule")["owner"];
        assert!(
            owner["pid"] == process.pid() && owner["uid"] == NOBODY && owner["process"] == "bash",
            "{owner}"
        );
    }

    let _others = (
        rig.node.connect(&rig.peer, 1005).unwrap(),
        client(&rig.node.netns, &top, 0, &rig.peer, 1006, "x"),
    );
    let _shell = client(&rig.node.netns, &top, 0, &rig.peer, 1004, "x");
    assert_eq!(assert_verdict(&daemon, 1004, "bulk", "rule")["rule"], "shell");
    assert_verdict(&daemon, 1005, "standard", "default");
    assert_verdict(&daemon, 1006, "standard", "default");
}

/// Hands a socket to a new `cat`, as inetd would, and keeps no copy.
fn hand_over(socket: TcpStream) -> Child {
    let mut cat = std::process::Command::new("cat");
    cat.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).uid(NOBODY).spawn().unwrap()
}

#[test]
fn an_accepted_connection_is_its_listeners_until_it_has_an_owner() {
    let rig = Rig::new();
    let daemon = rig
        .start("[[rule]]\nlane = 'bulk'\nprocess = 'cat'\n[[rule]]\nlane = 'vip'\nuser = 0", &[]);
    let listener = rig.node.netns.enter(|| Ok(TcpListener::bind("[::]:1001")?)).unwrap();
    let mut client =
        rig.peer.netns.enter(|| Ok(TcpStream::connect((rig.node.address, 1001))?)).unwrap();
    assert_verdict(&daemon, 1001, "vip", "rule");

    let mut cat = hand_over(listener.accept().unwrap().0);
    crate::rig::eventually("it is the new owner's", || {
        client.write_all(b"x").unwrap();
        crate::rig::flows(&daemon)[0]["lane"] == "bulk"
    });
    drop(client);
    cat.wait().unwrap();
}

#[test]
fn a_container_is_found_behind_a_veth_with_and_without_nat() {
    let (rig, pod) = (Rig::new(), Cgroup::new());
    let daemon =
        rig.start(&format!("[[rule]]\nlane = 'bulk'\ncgroup = '{}'", pod.0.display()), &[]);
    let container = rig.container();
    let _routed = client(&container, &pod, 0, &rig.peer, 1001, "x");
    assert_eq!(assert_verdict(&daemon, 1001, "bulk", "rule")["local_addr"], "10.77.1.9");

    rig.run("nft add table nat\nnft add chain nat out { type nat hook postrouting priority 100 ; }\nnft add rule nat out masquerade");
    let _masked = client(&container, &pod, 0, &rig.peer, 1002, "x");
    assert_eq!(assert_verdict(&daemon, 1002, "bulk", "rule")["local_addr"], "10.77.1.2");
}

#[test]
fn rules_find_a_sockets_mark_and_dscp() {
    let rig = Rig::new();
    let daemon = rig.start(
        "[[rule]]\nlane = 'vip'\nmark = '0x20/0xf0'\n[[rule]]\nlane = 'bulk'\ndscp = 'af11'",
        &[],
    );
    let [mut opened, _far] = rig.node.connect(&rig.peer, 1001).unwrap();
    let [_far, mut accepted] = rig.peer.connect(&rig.node, 1002).unwrap();
    setsockopt(&opened, sockopt::Ipv4Tos, &40).unwrap();
    setsockopt(&accepted, sockopt::Mark, &0x2f).unwrap();
    opened.write_all(b"x").and_then(|()| accepted.write_all(b"x")).unwrap();
    assert_verdict(&daemon, 1001, "bulk", "rule");
    assert_verdict(&daemon, 1002, "vip", "rule");
}

#[test]
fn magic_bytes_count_only_from_a_trusted_user_in_a_trusted_cgroup() {
    let (rig, jobs, elsewhere) = (Rig::new(), Cgroup::new(), Cgroup::new());
    let mut daemon =
        rig.start(&format!("[trust]\nuser = {NOBODY}\ncgroup = '{}'", jobs.0.display()), &[]);
    let magic: String = wire::nccl().iter().map(|byte| format!("\\x{byte:02x}")).collect();
    let _clients = [(&jobs, 0, 1001), (&elsewhere, NOBODY, 1002), (&jobs, NOBODY, 1003)]
        .map(|(cgroup, uid, port)| client(&rig.node.netns, cgroup, uid, &rig.peer, port, &magic));

    let first = daemon.wait_for(|event| event["type"] == "flow_classified").unwrap();
    assert!(first["remote_port"] == 1003 && first["lane"] == "vip", "{first}");
    for port in [1001, 1002] {
        let why = assert_verdict(&daemon, port, "standard", "default")["why"].to_string();
        assert!(why.contains("It is nccl") && why.contains("does not list its owner"), "{why}");
    }
}
