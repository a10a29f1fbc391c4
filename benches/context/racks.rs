//! Two racks with a 4:1 uplink. The node all-reduces and writes a checkpoint across it, and writes
//! another inside its rack, which shares only the node's own link with them.
//!
//! ```text
//!       node ══ link ══ router ══ uplink ══ router ── peer, far store
//! near store ═════════════╝
//! ```

use std::time::{Duration, Instant};

use anyhow::Result;
use viplane::lab::{Collective, Host, Side, Spread, Step, Transfer};
use viplane::policy::{Direction, Rate};

use crate::WARM_UP;
use crate::figures::{Figures, Setting};
use crate::rig::{Rig, STREAMS};
use crate::workloads::GlooJob;

const UPLINK_SHARE: f64 = 0.25;
const MEASURED: Duration = Duration::from_secs(4);
/// Each keeps the uplink busy for about a third of the time.
const NATIVE_STEP: Step =
    Step { compute: Duration::from_millis(100), jitter: 0.0, bytes: 1_500_000 };
const GUEST_STEP: Step = Step { compute: Duration::from_millis(80), jitter: 0.05, bytes: 625_000 };

#[derive(Clone, Copy, PartialEq)]
enum Control {
    /// The job alone.
    Idle,
    None,
    NoTopology,
    Topology,
}

struct Outcome {
    allreduce_ms: f64,
    /// Of what the node's link has left after all else that it carried.
    in_rack_share: f64,
    uplink_use: f64,
}

pub fn run(setting: Setting) -> Result<Figures> {
    let idle_ms = trial(setting, Control::Idle)?.allreduce_ms;
    let mut figures = vec![("racks, idle: median all-reduce in ms".into(), idle_ms)];
    for (name, control, targets) in [
        ("no viplane", Control::None, [""; 3]),
        ("no topology", Control::NoTopology, [""; 3]),
        ("topology", Control::Topology, [", 1.15 or less", ", 0.9 or more", ", near 1"]),
    ] {
        let Outcome { allreduce_ms, in_rack_share, uplink_use } = trial(setting, control)?;
        let measured = [
            ("median all-reduce over idle", allreduce_ms / idle_ms),
            ("in-rack share of what the link has left", in_rack_share),
            ("uplink use", uplink_use),
        ];
        for ((what, value), target) in measured.into_iter().zip(targets) {
            figures.push((format!("racks, {name}: {what}{target}"), value));
        }
    }
    Ok(figures)
}

fn trial(setting: Setting, control: Control) -> Result<Outcome> {
    let mut rig = Rig::new(setting)?;
    let uplink_rate = rig.rate.scaled(UPLINK_SHARE);
    rig.fabric.set_rate(uplink_rate)?;
    let (node, node_link) = rig.fabric.add_host_behind_link(Side::Near, rig.rate)?;
    // This link is there to count, and too wide to be a bottleneck.
    let (store, store_link) = rig.fabric.add_host_behind_link(Side::Near, rig.rate.scaled(4.0))?;
    let peer = rig.fabric.add_host(Side::Far)?;

    let config = match control {
        Control::Idle | Control::None => None,
        Control::NoTopology => Some(String::new()),
        Control::Topology => Some(topology([[&node, &store], [&peer, &rig.storage]], uplink_rate)),
    };
    let start = |host| config.as_ref().map(|config| rig.viplane(host, Some(rig.rate), config));
    let _daemons: Vec<_> = [&node, &peer].into_iter().filter_map(start).collect::<Result<_>>()?;

    let mut job = Job::start([&node, &peer], setting)?;
    job.step()?;
    let checkpoints =
        || anyhow::Ok([rig.checkpoint(&node)?, Transfer::start(&node, &store, 0, STREAMS)?]);
    let _checkpoints = (control != Control::Idle).then(checkpoints).transpose()?;
    job.run(WARM_UP)?;

    let mut sent = node_link.meter(Direction::Egress)?;
    let mut stored = store_link.meter(Direction::Ingress)?;
    let mut uplink = rig.fabric.meter(Side::Near)?;
    let allreduce_ms = Spread::of(job.run(MEASURED)?)?.median_ms;
    let in_rack = stored.rate()?.share_of(rig.rate);
    let all_else = sent.link_use()? - in_rack;
    let (in_rack_share, uplink_use) = (in_rack / (1.0 - all_else), uplink.link_use()?);
    Ok(Outcome { allreduce_ms, in_rack_share, uplink_use })
}

fn topology(racks: [[&Host; 2]; 2], uplink: Rate) -> String {
    let mut config = format!("[topology]\nuplinks = {{ 1 = '{}bit' }}\n", uplink.bps());
    config += "[[topology.group]]\nname = 'spine'\n";
    for (number, hosts) in racks.iter().enumerate() {
        let peers = hosts.map(|host| format!("{}/32", host.address));
        config += &format!("[[topology.group]]\nname = 'rack{number}'\n");
        config += &format!("parent = 'spine'\npeer = {peers:?}\n");
    }
    config
}

enum Job {
    Gloo(GlooJob),
    BuiltIn(Collective),
}

impl Job {
    fn start(ranks: [&Host; 2], setting: Setting) -> Result<Self> {
        if setting.in_guest {
            Collective::connect(ranks, GUEST_STEP, 1).map(Self::BuiltIn)
        } else {
            GlooJob::start(&ranks, NATIVE_STEP).map(Self::Gloo)
        }
    }

    /// Returns how long the all-reduce took.
    fn step(&mut self) -> Result<Duration> {
        match self {
            Self::Gloo(job) => job.step(),
            Self::BuiltIn(job) => job.step(),
        }
    }

    fn run(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let started = Instant::now();
        std::iter::from_fn(|| (started.elapsed() < time).then(|| self.step())).collect()
    }
}
