//! A checkpoint beside a job whose bursts take half of the link's time. Alone it would take three
//! quarters of its deadline, so the gaps would miss that by half.
//!
//! The job is the stand-in in both labs, since its cost is judged by its exact bytes on the wire.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use viplane::lab::{Collective, Daemon, Side, Spread, Step, Transfer};
use viplane::policy::Rate;

use crate::figures::{Figures, Setting};
use crate::rig::{MEASURED, Rig, STREAMS};
use crate::{WARM_UP, hint};

/// What TCP over IPv4 delivers of a full frame.
const PAYLOAD_SHARE: f64 = 1448.0 / 1514.0;
const COMPUTE: Duration = Duration::from_millis(40);
/// These two are times on the wire, at the link's full rate.
const BURST: Duration = COMPUTE;
const CHECKPOINT: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(4);
const LOOSE_DEADLINE: Duration = Duration::from_secs(8);
const INFEASIBLE_DEADLINE: Duration = Duration::from_millis(2700);

pub fn run(setting: Setting) -> Result<Figures> {
    let idle = Spread::of(Trial::alone(setting)?.job.run(MEASURED, || false)?)?;
    let mut figures = Figures::new();
    let mut add = |name: &str, value| figures.push((format!("deadline, {name}"), value));
    let write = |hint: fn(u64) -> Option<Value>| Trial::with_viplane(setting)?.write(hint);
    let most_steps = (DEADLINE - CHECKPOINT).div_duration_f64(BURST);

    let unhinted = write(|_| None)?;
    add("no hint: time over the deadline, 1.3 or more", unhinted.took.div_duration_f64(DEADLINE));
    add("no hint: median all-reduce over idle", unhinted.allreduce.median_ms / idle.median_ms);

    let hinted = write(|bytes| Some(due_in(DEADLINE, bytes)))?;
    add("hint: time over the deadline, 0.95 to 1.05", hinted.took.div_duration_f64(DEADLINE));
    add("hint: steps by then over the most possible, near 1", hinted.steps / most_steps);
    add("hint: link use, near 1", hinted.link_use);

    let urgent = write(|bytes| Some(json!({ "kind": "urgent", "bytes": bytes })))?;
    add("urgent: time over the deadline, near 0.75", urgent.took.div_duration_f64(DEADLINE));
    add("urgent: steps by then over the most possible", urgent.steps / most_steps);
    add("urgent: link use, near 1", urgent.link_use);

    let loose = write(|bytes| Some(due_in(LOOSE_DEADLINE, bytes)))?;
    add("loose: time over the deadline, 1 or less", loose.took.div_duration_f64(LOOSE_DEADLINE));
    add("loose: median all-reduce over idle, near 1", loose.allreduce.median_ms / idle.median_ms);

    let refused_after = Trial::with_viplane(setting)?.ask_too_much()?;
    add("infeasible: ms until it is refused, 100 or less", refused_after.as_secs_f64() * 1000.0);
    Ok(figures)
}

fn due_in(deadline: Duration, bytes: u64) -> Value {
    json!({ "kind": "checkpoint", "bytes": bytes, "deadline": format!("{}ms", deadline.as_millis()) })
}

fn payload_bytes(rate: Rate, time: Duration) -> u64 {
    (rate.bps() as f64 / 8.0 * PAYLOAD_SHARE * time.as_secs_f64()) as u64
}

struct Trial {
    job: Collective,
    /// The writing node's comes first.
    daemons: Vec<Daemon>,
    rig: Rig,
}

struct Outcome {
    took: Duration,
    /// By `DEADLINE`, with the part that was done of the last.
    steps: f64,
    allreduce: Spread,
    /// While it was written. What is missing from 1, the job could have had.
    link_use: f64,
}

impl Trial {
    fn alone(setting: Setting) -> Result<Self> {
        Self::new(setting, false)
    }

    fn with_viplane(setting: Setting) -> Result<Self> {
        Self::new(setting, true)
    }

    fn new(setting: Setting, has_viplane: bool) -> Result<Self> {
        let mut rig = Rig::new(setting)?;
        let ranks = [&rig.node, &rig.fabric.add_host(Side::Far)?];
        let start = |host| has_viplane.then(|| rig.viplane(host, Some(rig.rate), ""));
        let daemons = ranks.into_iter().filter_map(start).collect::<Result<_>>()?;
        let bytes = payload_bytes(rig.rate, BURST) as usize;
        let job = Collective::connect(ranks, Step { compute: COMPUTE, jitter: 0.05, bytes }, 1)?;
        Ok(Self { job, daemons, rig })
    }

    /// The checkpoint begins between two steps. `announcement` is given its bytes.
    fn write(mut self, announcement: fn(u64) -> Option<Value>) -> Result<Outcome> {
        let Rig { node, storage, rate, .. } = &self.rig;
        let shard_bytes = payload_bytes(*rate, CHECKPOINT) / STREAMS as u64;
        let bytes = shard_bytes * STREAMS as u64;
        self.job.run(WARM_UP, || false)?;
        let connections = (0..STREAMS).map(|_| node.connect(storage, 0)).collect::<Result<_>>()?;

        let mut meter = self.rig.fabric.meter(Side::Near)?;
        let began = Instant::now();
        announcement(bytes).map_or(Ok(()), |said| hint(&self.daemons[0], "training", said))?;
        let checkpoint = Transfer::of_shards(connections, shard_bytes)?;
        let writer = thread::spawn(move || {
            checkpoint.finish(bytes)?;
            anyhow::Ok((began.elapsed(), meter.link_use()?))
        });

        let (mut steps, mut allreduces) = (0.0, Vec::new());
        while !writer.is_finished() || began.elapsed() < DEADLINE {
            let from = began.elapsed();
            allreduces.push(self.job.step()?);
            let length = began.elapsed() - from;
            steps += DEADLINE.saturating_sub(from).div_duration_f64(length).min(1.0);
        }
        let (took, link_use) = writer.join().ok().context("the checkpoint's thread panicked")??;
        Ok(Outcome { took, steps, allreduce: Spread::of(allreduces)?, link_use })
    }

    fn ask_too_much(self) -> Result<Duration> {
        let said = due_in(INFEASIBLE_DEADLINE, payload_bytes(self.rig.rate, CHECKPOINT));
        let asked = Instant::now();
        let answer = hint(&self.daemons[0], "training", said);
        let waited = asked.elapsed();
        let refusal = answer.err().context("an infeasible deadline was accepted")?;
        ensure!(refusal.to_string().contains("infeasible"), refusal);
        Ok(waited)
    }
}
