//! How soon flows are in their lanes. Start it with scripts/bench.

#[path = "../figures.rs"]
mod figures;
#[path = "../fabric/rig.rs"]
#[allow(dead_code, reason = "it serves other benchmarks too")]
mod rig;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};
use viplane::lab::{Daemon, Transfer};
use viplane::policy::Rate;

use figures::{Figures, Setting};
use rig::Rig;
use workloads::stacks::STACKS;

fn main() -> Result<()> {
    figures::main::<Case>()
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    StartedFirst,
    RuleChange,
}

impl figures::Case for Case {
    fn suits(self, in_guest: bool) -> bool {
        !in_guest
    }

    fn run(self, setting: Setting) -> Result<Figures> {
        match self {
            Self::StartedFirst => started_first(setting),
            Self::RuleChange => {
                let each = [1, 10_000].map(|rules| rule_change(&Rig::new(setting)?, rules));
                Ok(each.into_iter().collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }
}

fn millis_until(event: &Value, since: SystemTime) -> Result<f64> {
    let time = humantime::parse_rfc3339(event["time"].as_str().context("an event has no time")?)?;
    Ok(time.duration_since(since).unwrap_or_default().as_secs_f64() * 1000.0)
}

fn started_first(setting: Setting) -> Result<Figures> {
    let mut figures = Vec::new();
    for stack in &STACKS {
        let mut rig = Rig::new(setting)?;
        // So that the programs are still sending when the daemon is ready.
        rig.fabric.set_rate(Rate::mbit(200))?;
        let _running = stack.start(&rig.node, &rig.storage)?;
        let launched = SystemTime::now();
        let mut daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
        let placed = daemon.wait_for(|event| event["reason"] == stack.reasons[1])?;
        let name = format!("{} began first: ms from launch to its lane, 2000 or less", stack.name);
        figures.push((name, millis_until(&placed, launched)?));
    }
    Ok(figures)
}

/// From the request, so the time to compile and write the rules counts.
fn rule_change(rig: &Rig, rules: u32) -> Result<Figures> {
    let rule = |number| format!("[[rule]]\nlane = 'bulk'\nport = 9\npeer = 'fd00::{number:x}'\n");
    let mut daemon =
        rig.viplane(&rig.node, Some(rig.rate), &(0..rules).map(rule).collect::<String>())?;
    let _busy = Transfer::start(&rig.node, &rig.storage, 1001, 1)?;
    let _silent = [rig.node.connect(&rig.storage, 1002)?, rig.node.connect(&rig.storage, 1003)?];
    let mut figures = Vec::new();
    for (flow, rule) in [
        ("a busy flow", json!({ "port": 1001 })),
        ("a silent flow", json!({ "port": 1002 })),
        ("a silent flow, by its user", json!({ "port": 1003, "user": 0 })),
    ] {
        sleep(Duration::from_millis(500));
        let name = format!("{rules} rules: ms from a new rule to {flow}, 100 or less");
        figures.push((name, time_to_follow(&mut daemon, rule)?));
    }
    Ok(figures)
}

fn time_to_follow(daemon: &mut Daemon, mut rule: Value) -> Result<f64> {
    rule["lane"] = "vip".into();
    let asked = SystemTime::now();
    let name = daemon.ask(json!({ "request": "rule_add", "rule": rule }))?["name"].take();
    let moved =
        daemon.wait_for(|event| event["type"] == "flow_classified" && event["rule"] == name)?;
    millis_until(&moved, asked)
}
