use std::fs;
use std::io::Write;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use viplane::lab::{Collective, Daemon, Side, Step};
use viplane::policy::Rate;

use crate::VIPLANE;
use crate::figures::Figures;
use crate::rig::Rig;

const MINUTES: u64 = 20;
/// By then the first flows have been swept, and as many end as begin.
const SETTLED_MINUTES: usize = 5;
const MOST_GROWTH: f64 = 1.1;
const NAMES: [&str; 4] = ["resident MB", "descriptors", "threads", "flows in the table"];

pub fn run(mut rig: Rig) -> Result<Figures> {
    rig.fabric.set_rate(Rate::mbit(50))?;
    let config = "[[rule]]\nlane = 'bulk'\nprocess = 'none-such'\n[history]\nenabled = true\nmax_size = '20kB'";
    let mut daemon = Daemon::configured(VIPLANE.as_ref(), &rig.node, None, config, &[])?;
    let step = Step { compute: Duration::from_millis(80), jitter: 0.1, bytes: 100_000 };
    let mut job = Collective::connect([&rig.node, &rig.fabric.add_host(Side::Far)?], step, 1)?;
    let _checkpoint = rig.checkpoint(&rig.node)?;

    let (started, mut samples, mut flows) = (Instant::now(), Vec::new(), 0);
    for minute in 1..=MINUTES {
        let mut most = [0.0; 4];
        let mut looked = Instant::now();
        while started.elapsed() < Duration::from_secs(60 * minute) {
            job.step()?;
            flows += churn(&rig)?;
            if looked.elapsed() > Duration::from_secs(5) {
                let rule = json!({ "lane": "vip", "port": fastrand::u16(1..1000) });
                daemon.ask(json!({ "request": "rule_add", "rule": rule, "lifetime": "8s" }))?;
                daemon.events()?;
                let sample = usage(&daemon)?;
                (most, looked) =
                    (std::array::from_fn(|index| sample[index].max(most[index])), Instant::now());
            }
        }
        eprintln!("minute {minute}: {most:.1?}");
        samples.push(most);
    }

    let mut figures = vec![("soak: flows that came and went".into(), f64::from(flows))];
    for (index, name) in NAMES.into_iter().enumerate() {
        let most =
            |minutes: &[[f64; 4]]| minutes.iter().map(|sample| sample[index]).fold(0.0, f64::max);
        let (early, late) = (most(&samples[SETTLED_MINUTES..10]), most(&samples[15..]));
        ensure!(late <= early * MOST_GROWTH + 2.0, "{name} grew from {early} to {late}");
        figures.push((format!("soak: {name}, the most in minutes 6 to 10"), early));
        figures.push((format!("soak: {name}, the most in minutes 16 to 20"), late));
    }
    Ok(figures)
}

/// Returns how many flows it made.
fn churn(rig: &Rig) -> Result<u32> {
    const DATAGRAMS: u32 = 10;
    let [mut web, _server] = rig.node.connect(&rig.storage, 0)?;
    write!(web, "GET / HTTP/1.1\r\nHost: b{}.s3.amazonaws.com\r\n\r\n", fastrand::u32(..))?;
    let socket = rig.node.netns.enter(|| Ok(UdpSocket::bind((rig.node.address, 0))?))?;
    (0..DATAGRAMS).try_for_each(|_| {
        socket.send_to(b"hello", (rig.storage.address, fastrand::u16(1..))).map(drop)
    })?;
    Ok(1 + DATAGRAMS)
}

fn usage(daemon: &Daemon) -> Result<[f64; 4]> {
    let process = procfs::process::Process::new(daemon.pid() as i32)?;
    let (status, descriptors) =
        (process.status()?, fs::read_dir(format!("/proc/{}/fd", daemon.pid()))?.count());
    let flows = daemon.ask(json!({ "request": "flows", "limit": 0 }))?["total"].as_f64();
    let resident = status.vmrss.context("it has no memory")? as f64 / 1000.0;
    Ok([resident, descriptors as f64, status.threads as f64, flows.context("no total")?])
}
