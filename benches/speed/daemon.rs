//! What the daemon itself takes, with no config.

use std::collections::BTreeMap;
use std::fs;
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use serde_json::json;
use viplane::lab::{Collective, Daemon, Fabric, Host, Link, Side, Step, Transfer};
use viplane::policy::Rate;

use crate::VIPLANE;
use crate::figures::{Figures, Setting};
use crate::rounds::medians;

const MANY_FLOWS: u64 = 100_000;

pub fn run(Setting { in_guest, congestion }: Setting) -> Result<Figures> {
    let (rate, span) = if in_guest { (Rate::mbit(500), 1) } else { (Rate::mbit(1000), 4) };
    let link = Link { rate, buffer_bytes: 1_500_000, congestion: Some(congestion) };
    let mut fabric = Fabric::new(link)?;
    let (node, peer) = (fabric.add_host(Side::Near)?, fabric.add_host(Side::Far)?);
    let start = |config| Daemon::configured(VIPLANE.as_ref(), &node, Some(rate), config, &[]);

    let mut figures = medians(if in_guest { 1 } else { 5 }, || {
        let started = Instant::now();
        let daemon = start("")?;
        let millis = started.elapsed().as_secs_f64() * 1e3;
        Ok(vec![
            ("daemon: ms from start to ready (< 300)".into(), millis),
            ("daemon: MB of maps (< 64)".into(), map_bytes(&daemon)? as f64 / 1e6),
        ])
    })?;
    let mut measure = |daemon: &Daemon, state, most: u32, work: &mut dyn FnMut() -> Result<()>| {
        let (before, started) = (cpu_time(daemon)?, Instant::now());
        while started.elapsed().as_secs() < span {
            work()?;
        }
        let share = (cpu_time(daemon)? - before).div_duration_f64(started.elapsed());
        let status = Process::new(daemon.pid() as i32)?.status()?;
        let resident = status.vmrss.context("it has no memory")? * 1024;
        figures.push((format!("daemon, {state}: % of a core (< {most})"), share * 100.0));
        figures.push((format!("daemon, {state}: MB resident (< 30)"), resident as f64 / 1e6));
        anyhow::Ok(())
    };
    let daemon = start("")?;
    sleep(Duration::from_secs(1));
    measure(&daemon, "idle", 1, &mut || {
        sleep(Duration::from_secs(span));
        Ok(())
    })?;

    let compute = Duration::from_millis(100);
    let step = Step { compute, jitter: 0.05, bytes: rate.bytes_in(compute / 2) as usize };
    let mut job = Collective::connect([&node, &peer], step, 1)?;
    let _checkpoint = Transfer::start(&node, &fabric.add_host(Side::Far)?, 0, 8)?;
    measure(&daemon, "busy", 5, &mut || job.step().map(drop))?;
    if in_guest {
        return Ok(figures);
    }

    open_flows(&node, &peer)?;
    let flows = daemon.ask(json!({ "request": "flows", "limit": 0 }))?["total"].as_u64();
    ensure!(flows >= Some(MANY_FLOWS), "the table holds only {flows:?} flows");
    measure(&daemon, "busy, with 100,000 flows", 5, &mut || job.step().map(drop))?;
    drop(daemon);
    let daemon = start("tuning.tick = '5ms'")?;
    measure(&daemon, "busy, with a tick of 5 ms", 5, &mut || job.step().map(drop))?;
    Ok(figures)
}

fn open_flows(node: &Host, peer: &Host) -> Result<()> {
    const PORTS: u16 = 50_000;
    for _ in 0..MANY_FLOWS / u64::from(PORTS) {
        let socket = node.netns.enter(|| Ok(UdpSocket::bind((node.address, 0))?))?;
        (10_000..10_000 + PORTS)
            .try_for_each(|port| socket.send_to(b"hello", (peer.address, port)).map(drop))?;
    }
    Ok(())
}

fn cpu_time(daemon: &Daemon) -> Result<Duration> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(daemon.pid() as i32))?;
    Ok(clock.now()?.into())
}

/// As the kernel accounts for those that the daemon's programs use.
fn map_bytes(daemon: &Daemon) -> Result<u64> {
    let mut maps = BTreeMap::new();
    let programs = libbpf_rs::query::ProgInfoQueryOptions::default().include_map_ids(true);
    let held = held_programs(daemon)?;
    for program in libbpf_rs::query::ProgInfoIter::with_query_opts(programs) {
        for &id in program.map_ids.iter().filter(|_| held.contains(&program.id.into())) {
            let map = libbpf_rs::MapHandle::from_map_id(id)?;
            let fd = map.as_fd().as_raw_fd();
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}"))?;
            maps.insert(id, field(&info, "memlock:").context("a map has no size")?);
        }
    }
    ensure!(!maps.is_empty(), "the daemon has no maps");
    Ok(maps.values().sum())
}

fn held_programs(daemon: &Daemon) -> Result<Vec<u64>> {
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid()))?.flatten();
    Ok(infos.filter_map(|file| field(&fs::read_to_string(file.path()).ok()?, "prog_id:")).collect())
}

fn field(info: &str, name: &str) -> Option<u64> {
    info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}
