//! Real collective and storage programs, each left sending between two hosts.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use viplane::lab::{Host, IFACE, Step};

use super::{GlooJob, PYTHON, Process, run_lines, script};

pub struct Stack {
    pub name: &'static str,
    pub lane: &'static str,
    /// Its reason where the handshake was seen, and where it was not.
    pub reasons: [&'static str; 2],
    /// Among those that it names.
    pub collectives: &'static [&'static str],
    /// From the node to its peer, in a folder of its own. Returns once data flows.
    start: fn([&Host; 2], &Path) -> Result<Vec<Process>>,
}

pub struct Running {
    pub processes: Vec<Process>,
    _folder: TempDir,
}

impl Stack {
    pub fn named(name: &str) -> &'static Self {
        STACKS.iter().find(|stack| stack.name == name).expect("it is in the table")
    }

    pub fn start(&self, node: &Host, peer: &Host) -> Result<Running> {
        let folder = tempfile::tempdir()?;
        let processes = (self.start)([node, peer], folder.path()).context(self.name)?;
        Ok(Running { processes, _folder: folder })
    }
}

const fn stack(
    name: &'static str,
    lane: &'static str,
    reasons: [&'static str; 2],
    start: fn([&Host; 2], &Path) -> Result<Vec<Process>>,
) -> Stack {
    Stack { name, lane, reasons, collectives: &[], start }
}

pub const STACKS: [Stack; 9] = [
    Stack {
        collectives: &["all-reduce"],
        ..stack("debian-torch", "vip", ["gloo"; 2], debian_torch)
    },
    Stack {
        collectives: &["all-reduce"],
        ..stack("current-torch", "vip", ["gloo"; 2], current_torch)
    },
    Stack {
        collectives: &["all-reduce", "all-gather", "reduce-scatter", "broadcast", "barrier"],
        ..stack("open-mpi", "vip", ["open-mpi"; 2], open_mpi)
    },
    stack("ucx", "vip", ["ucx"; 2], ucx),
    stack("nccl-peer", "vip", ["nccl", "job"], |hosts, folder| nccl_peers(hosts, folder, &[])),
    stack("nccl-peer-own-magic", "vip", ["nccl", "job"], |hosts, folder| {
        nccl_peers(hosts, folder, &["--magic=77"])
    }),
    stack("rsync", "bulk", ["rsync", "heavy"], rsync),
    stack("http", "bulk", ["s3", "heavy"], |hosts, folder| upload(hosts, folder, "http")),
    stack("tls", "bulk", ["s3", "heavy"], |hosts, folder| upload(hosts, folder, "https")),
];

const STEP: Step = Step { compute: Duration::from_millis(100), jitter: 0.0, bytes: 200_000 };
/// No stack's own, so that only the payload tells.
const PORT: u16 = 7777;

fn torch(hosts: [&Host; 2], python: &str) -> Result<Vec<Process>> {
    let mut job = GlooJob::start_with(python, &hosts, STEP)?;
    job.step()?;
    Ok(std::mem::take(&mut job.ranks))
}

fn debian_torch(hosts: [&Host; 2], _: &Path) -> Result<Vec<Process>> {
    torch(hosts, &super::torch_python())
}

fn current_torch(hosts: [&Host; 2], _: &Path) -> Result<Vec<Process>> {
    let python = std::env::var("VIPLANE_CURRENT_TORCH_PYTHON");
    torch(hosts, &python.context("scripts/test installs a current PyTorch, and says where")?)
}

fn open_mpi([node, peer]: [&Host; 2], folder: &Path) -> Result<Vec<Process>> {
    // Stands in for ssh. With a name of its own, the peer counts as another machine.
    let netns = peer.netns.path();
    let agent = folder.join("agent");
    let enter = format!("setpriv --pdeathsig TERM nsenter --net={netns} unshare --uts");
    fs::write(
        &agent,
        format!("#!/bin/sh\nshift\nexec {enter} sh -c \"hostname peer; exec env $*\"\n"),
    )?;
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o755))?;

    let settings = [
        ("plm_rsh_agent", &*format!("/bin/sh {}", agent.display())),
        ("plm_rsh_no_tree_spawn", "1"),
        ("orte_leave_session_attached", "1"),
        ("pml", "ob1"),
        ("btl", "tcp,self"),
        ("btl_tcp_if_include", IFACE),
        ("mpi_yield_when_idle", "1"),
    ];
    let mut command = node.netns.command("mpirun");
    command.args(settings.iter().flat_map(|(key, value)| ["--mca", key, value]));
    command.args([
        "--allow-run-as-root",
        "--bind-to",
        "none",
        "--host",
        &format!("localhost,{}", peer.address),
    ]);
    let job = Process::start(
        command.args([PYTHON, &script("mpi_job.py")]).env("TMPDIR", folder).stderr(Stdio::null()),
    )?;
    job.wait_for("step")?;
    Ok(vec![job.stopped_gently()])
}

fn ucx([node, peer]: [&Host; 2], _: &Path) -> Result<Vec<Process>> {
    let perftest = |host: &Host, arguments: &[&str]| {
        // UCX looks for its devices in sysfs.
        let script =
            format!("mount -t sysfs sysfs /sys; exec stdbuf -oL ucx_perftest -p {PORT} $*");
        let mut command = host.netns.command("unshare");
        command.args(["--mount", "sh", "-ec", &script, "sh"]).args(arguments);
        Process::start(command.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", IFACE))
    };
    let server = perftest(peer, &[])?;
    wait_for_listener(peer)?;
    let flags = ["-t", "tag_lat", "-s", "200000", "-n", "5000", "-w", "1", "-E", "sleep"];
    let client = perftest(node, &[&[&*peer.address.to_string()], &flags[..]].concat())?;
    client.wait_for("[thread 0]")?;
    Ok(vec![client, server])
}

/// `flags` are given to both ranks, except that only the node's stores.
fn nccl_peers([node, peer]: [&Host; 2], folder: &Path, flags: &[&str]) -> Result<Vec<Process>> {
    let library = folder.join("libnccl.so.2");
    fs::write(&library, "a stand-in")?;
    let rank = |host: &Host, other: &Host| {
        let mut command = host.netns.command(PYTHON);
        command.arg(script("nccl_peer.py")).arg(format!("--peer={}", other.address));
        command.args(
            flags.iter().filter(|flag| host.address == node.address || flag.starts_with("--magic")),
        );
        Process::start(command.arg("--library").arg(&library).stderr(Stdio::null()))
    };
    let mut ranks = vec![rank(node, peer)?, rank(peer, node)?];
    for (from, to) in [(0, 1), (1, 0)] {
        let port = ranks[from].line()?;
        ranks[to].tell(&port)?;
    }
    ranks.iter().try_for_each(|rank| rank.wait_for("running"))?;
    Ok(ranks)
}

/// Also writes to a storage server on each port of the peer's, and returns them. Port 0 takes any.
pub fn nccl_job_with_stores<const N: usize>(
    node: &Host,
    peer: &Host,
    ports: [u16; N],
) -> Result<(Running, [u16; N])> {
    let (mut taken, mut flags) = (ports, vec!["--store".to_owned()]);
    for port in &mut taken {
        let listener = peer.netns.enter(|| Ok(TcpListener::bind((peer.address, *port))?))?;
        *port = listener.local_addr()?.port();
        flags.push(port.to_string());
        thread::spawn(move || {
            let (mut client, _) = listener.accept()?;
            client.write_all(b"+")?;
            std::io::copy(&mut client, &mut std::io::sink())
        });
    }
    let (folder, flags) =
        (tempfile::tempdir()?, flags.iter().map(String::as_str).collect::<Vec<_>>());
    Ok((
        Running { processes: nccl_peers([node, peer], folder.path(), &flags)?, _folder: folder },
        taken,
    ))
}

fn large_file(folder: &Path) -> Result<String> {
    let path = folder.join("checkpoint");
    File::create(&path)?.set_len(1 << 30)?;
    Ok(path.display().to_string())
}

fn wait_for_listener(host: &Host) -> Result<()> {
    let listens =
        || run_lines(host, &format!("ss -Hltn sport = {PORT}")).is_ok_and(|list| !list.is_empty());
    let found = (0..600).find(|_| {
        listens() || {
            thread::sleep(Duration::from_millis(50));
            false
        }
    });
    found.map(drop).context("the server does not listen")
}

fn rsync([node, peer]: [&Host; 2], folder: &Path) -> Result<Vec<Process>> {
    let (shown, config) = (folder.display(), folder.join("rsyncd.conf"));
    let settings = format!(
        "reverse lookup = no\nlog file = /dev/null\nuid = 0\n[store]\npath = {shown}\nread only = no\n"
    );
    fs::write(&config, settings)?;
    let mut server = peer.netns.command("rsync");
    server.args([
        "--daemon",
        "--no-detach",
        &format!("--port={PORT}"),
        &format!("--config={}", config.display()),
    ]);
    let server = Process::start(&mut server)?;
    wait_for_listener(peer)?;

    let target = format!("rsync://{}:{PORT}/store/copy", peer.address);
    let mut client = node.netns.command("rsync");
    client.args(["--progress", "--sparse", "--outbuf=L", &large_file(folder)?, &target]);
    let client = Process::start(client.stderr(Stdio::null()))?;
    client.wait_for("checkpoint")?;
    Ok(vec![client, server])
}

fn upload([node, peer]: [&Host; 2], folder: &Path, scheme: &str) -> Result<Vec<Process>> {
    let mut server = peer.netns.command(PYTHON);
    server.arg(script("upload_server.py")).arg(format!("--port={PORT}"));
    let mut client = node.netns.command("curl");
    client.args([
        "--disable",
        "--silent",
        "--insecure",
        "--noproxy",
        "*",
        "--upload-file",
        &large_file(folder)?,
    ]);
    if scheme == "https" {
        let pem = folder.join("key.pem").display().to_string();
        run_lines(
            peer,
            &format!(
                "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -keyout {pem} -out {pem}"
            ),
        )?;
        let name = format!("bucket.s3.us-east-1.amazonaws.com:{PORT}");
        server.args(["--pem", &pem]);
        client.args([
            "--resolve",
            &format!("{name}:{}", peer.address),
            &format!("https://{name}/key"),
        ]);
    } else {
        client.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        client.arg(format!("http://{}:{PORT}/bucket/key", peer.address));
    }
    let server = Process::start(server.stderr(Stdio::null()))?;
    server.wait_for("listening")?;
    let client = Process::start(&mut client)?;
    server.wait_for("reading")?;
    Ok(vec![client, server])
}
