//! What viplane makes of a fabric, case by case. Start it with scripts/bench.

#[path = "../figures.rs"]
mod figures;
mod rig;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use viplane::lab::{Collective, Daemon, Side, Step, Transfer};
use viplane::policy::Rate;

use figures::{Figures, Setting};
use rig::{MEASURED, Rig, STREAMS};
use workloads::run_lines;

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    Alone,
    Ceiling,
    CapacityChange,
    OtherPeer,
    ReverseQueue,
    Jitter,
    Fairness,
    ForeignSender,
    EndlessCollective,
    Ecn,
}

impl figures::Case for Case {
    const CONGESTION: &str = "cubic,bbr";

    /// Two need netem and fq_codel, and a cgroup hook on every process.
    fn suits(self, in_guest: bool) -> bool {
        in_guest || !matches!(self, Self::Jitter | Self::Ecn)
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        let rig = || Rig::new(setting);
        let one = |name: &str, value: f64| Ok(vec![(name.into(), value)]);
        match self {
            Self::Alone => one("bulk alone: share of the link, 0.95 or more", alone(&rig()?, "")?),
            Self::Ceiling => {
                let share = alone(&rig()?, "[lanes.bulk]\nceiling = '30%'")?;
                one("ceiling: rate over ceiling, 0.98 to 1.02", share / 0.3)
            }
            Self::CapacityChange => capacity_change(rig()?),
            Self::OtherPeer => {
                one("another peer: share of what the link has left, near 1", other_peer(rig()?)?)
            }
            Self::ReverseQueue => Ok(vec![
                (
                    "a queue on the way back: share of the link, near 1".into(),
                    reverse_queue(rig()?, true)?,
                ),
                ("the same without viplane".into(), reverse_queue(rig()?, false)?),
            ]),
            Self::Jitter => {
                one("0.3 ms of jitter: share of the link, 0.85 or more", jitter(rig()?)?)
            }
            Self::Fairness => fairness(rig()?),
            Self::ForeignSender => {
                one("beside a foreign sender: share of the link, 0.05 or more", foreign(rig()?)?)
            }
            Self::EndlessCollective => endless_collective(rig()?),
            Self::Ecn => ecn(rig),
        }
    }
}

fn alone(rig: &Rig, config: &str) -> Result<f64> {
    let _daemon = rig.viplane(&rig.node, Some(rig.rate), config)?;
    let _checkpoint = rig.checkpoint(&rig.node)?;
    sleep(Duration::from_secs(1));
    let mut meter = rig.fabric.meter(Side::Near)?;
    sleep(MEASURED);
    meter.link_use()
}

/// With no link rate stated.
fn capacity_change(mut rig: Rig) -> Result<Figures> {
    let daemon = rig.viplane(&rig.node, None, "")?;
    let _checkpoint = rig.checkpoint(&rig.node)?;
    let mut figures = Vec::new();
    for (change, share) in [("is first seen", 1.0), ("halves", 0.5), ("doubles", 1.0)] {
        rig.fabric.set_rate(rig.rate.scaled(share))?;
        let seconds = settling_time(&daemon, rig.rate.scaled(share))?.as_secs_f64();
        figures.push((format!("capacity {change}: seconds to stay within 5%, 2 or less"), seconds));
    }
    Ok(figures)
}

fn settling_time(daemon: &Daemon, truth: Rate) -> Result<Duration> {
    let (started, mut last_wrong) = (Instant::now(), Duration::ZERO);
    while started.elapsed() < Duration::from_secs(3) {
        let estimate = daemon.status()?["devices"][0]["fabric"]["egress"]["capacity_bps"].as_f64();
        if estimate.is_none_or(|bps| (bps / truth.bps() as f64 - 1.0).abs() > 0.05) {
            last_wrong = started.elapsed();
        }
        sleep(Duration::from_millis(50));
    }
    Ok(last_wrong)
}

/// The uplink gives a fifth of the node's link, and a second server is inside the rack.
fn other_peer(mut rig: Rig) -> Result<f64> {
    rig.fabric.set_rate(rig.rate.scaled(0.2))?;
    let near_storage = rig.fabric.add_host(Side::Near)?;
    let _daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
    let near = Transfer::start(&rig.node, &near_storage, 0, STREAMS)?;
    let [near, far] = rig.shares([&near, &rig.checkpoint(&rig.node)?], 1.0);
    Ok(near / (1.0 - far))
}

fn reverse_queue(mut rig: Rig, is_managed: bool) -> Result<f64> {
    let _daemon = is_managed.then(|| rig.viplane(&rig.node, Some(rig.rate), "")).transpose()?;
    let checkpoint = rig.checkpoint(&rig.node)?;
    sleep(Duration::from_millis(500));
    let _foreign = Transfer::start(&rig.storage, &rig.fabric.add_host(Side::Near)?, 0, STREAMS)?;
    Ok(rig.shares([&checkpoint], 1.0)[0])
}

/// netem keeps packets in order only when it has a rate.
fn jitter(rig: Rig) -> Result<f64> {
    let netem = "tc qdisc add dev port2 root netem delay 300us 300us rate 100gbit";
    run_lines(rig.fabric.router(Side::Far), netem)?;
    alone(&rig, "")
}

/// They start one after another, so the later ones never see the path empty.
fn fairness(mut rig: Rig) -> Result<Figures> {
    let mut join = || {
        let node = rig.fabric.add_host(Side::Near)?;
        let running = (rig.viplane(&node, Some(rig.rate), "")?, rig.checkpoint(&node)?);
        sleep(Duration::from_millis(300));
        anyhow::Ok(running)
    };
    let nodes = [join()?, join()?, join()?];
    let jain = |(name, wait): (&str, f64)| {
        let shares = rig.shares(nodes.each_ref().map(|node| &node.1), wait);
        let squares: f64 = shares.iter().map(|share| share * share).sum();
        let index = shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares);
        (format!("three nodes, {name} after joining: Jain index, 0.9 or more"), index)
    };
    Ok([("2 to 4 s", 2.0), ("4 to 7 s", 0.2)].map(jain).into())
}

fn foreign(mut rig: Rig) -> Result<f64> {
    let stranger = rig.fabric.add_host(Side::Near)?;
    let _daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
    let checkpoint = rig.checkpoint(&rig.node)?;
    sleep(Duration::from_millis(500));
    let _foreign = rig.checkpoint(&stranger)?;
    Ok(rig.shares([&checkpoint], 4.5)[0])
}

fn endless_collective(mut rig: Rig) -> Result<Figures> {
    let peer = rig.fabric.add_host(Side::Far)?;
    let _daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
    let step = Step { compute: Duration::ZERO, jitter: 0.0, bytes: 50_000_000 };
    let mut job = Collective::connect([&rig.node, &peer], step, 1)?;
    let (write, read) =
        (rig.checkpoint(&rig.node)?, Transfer::start(&rig.storage, &rig.node, 0, STREAMS)?);
    let job = thread::spawn(move || job.run(Duration::from_secs(4), || false));

    let shares = rig.shares([&write, &read], 1.5);
    ensure!(job.join().is_ok_and(|ran| ran.is_ok()), "the job failed");
    ensure!(write.is_unbroken() && read.is_unbroken(), "a connection timed out");
    let name = |what| format!("beside an endless collective: a {what}'s share, 0.05 or more");
    Ok(["write", "read"].map(name).into_iter().zip(shares).collect())
}

/// The bottleneck marks what it can and drops the rest, from 0.3 ms of queue.
fn ecn(rig: impl Fn() -> Result<Rig>) -> Result<Figures> {
    let mut figures = Vec::new();
    for (name, config) in [("off", ""), ("on", "negotiate_ecn = '/sys/fs/cgroup'")] {
        let rig = rig()?;
        let aqm = "tc qdisc add dev uplink parent 1:1 fq_codel flows 1 target 300us interval 5ms";
        run_lines(rig.fabric.router(Side::Near), aqm)?;
        let _daemon = rig.viplane(&rig.node, Some(rig.rate.scaled(2.0)), config)?;
        let [share] = rig.shares([&rig.checkpoint(&rig.node)?], 0.5);

        let counted =
            run_lines(&rig.node, "nstat --json --ignore --zeros --noupdate TcpRetransSegs")?;
        let counted: serde_json::Value = serde_json::from_str(&counted)?;
        let resent = counted["kernel"]["TcpRetransSegs"].as_f64().unwrap_or(f64::NAN);
        figures.push((format!("ECN {name}: segments sent again"), resent));
        figures.push((format!("ECN {name}: share of the link"), share));
    }
    Ok(figures)
}
