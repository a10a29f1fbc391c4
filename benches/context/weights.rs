//! Two users' jobs on one node use the same store. The heavier has fewer streams, so TCP alone
//! would give it a fifth of the link.

use std::thread::sleep;

use anyhow::Result;
use serde_json::json;
use viplane::lab::{Side, Transfer};

use crate::figures::{Figures, Setting};
use crate::rig::Rig;
use crate::{WARM_UP, hint};

struct Job {
    name: &'static str,
    uid: u32,
    weight: u8,
    streams: usize,
}

const HEAVY: Job = Job { name: "heavy", uid: 1001, weight: 3, streams: 2 };
const LIGHT: Job = Job { name: "light", uid: 1002, weight: 1, streams: 8 };

pub fn run(setting: Setting) -> Result<Figures> {
    let mut figures = Figures::new();
    for (work, from) in [("writing", Side::Near), ("reading", Side::Far)] {
        for (state, has_weights, share_target, use_target) in
            [("off", false, "", ""), ("on", true, ", near 0.75", ", near 1")]
        {
            let (share, link_use) = trial(setting, from, has_weights)?;
            let name = format!("weights {state}, {work}");
            figures.push((format!("{name}: the heavy job's share{share_target}"), share));
            figures.push((format!("{name}: link use{use_target}"), link_use));
        }
    }
    Ok(figures)
}

/// The heavy job's share of what both moved, and the link's use.
fn trial(setting: Setting, from: Side, has_weights: bool) -> Result<(f64, f64)> {
    let rig = Rig::new(setting)?;
    let daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
    for Job { name, uid, weight, .. } in [HEAVY, LIGHT].into_iter().filter(|_| has_weights) {
        hint(&daemon, name, json!({ "kind": "start", "user": uid, "weight": weight }))?;
    }
    let transfers = [HEAVY.transfer(&rig, from)?, LIGHT.transfer(&rig, from)?];
    sleep(WARM_UP);

    let mut meter = rig.fabric.meter(from)?;
    let [heavy, light] = rig.shares(transfers.each_ref(), 0.0);
    Ok((heavy / (heavy + light), meter.link_use()?))
}

impl Job {
    /// The node connects, whichever side sends.
    fn transfer(&self, rig: &Rig, from: Side) -> Result<Transfer> {
        let connect = |_| rig.node.connect_as(self.uid, &rig.storage, 0);
        let mut connections = (0..self.streams).map(connect).collect::<Result<Vec<_>>>()?;
        if from == Side::Far {
            connections.iter_mut().for_each(|ends| ends.reverse());
        }
        Transfer::over(connections)
    }
}
