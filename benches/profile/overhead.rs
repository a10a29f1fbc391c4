//! The same job with and without the profiler, in turns.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use viplane::lab::{Fabric, Link, Side};
use viplane::policy::Rate;

use crate::figures::{Figures, Setting};
use crate::workloads::profiled::{Built, Profiler};
use crate::workloads::{GlooJob, Process};

const TURNS: usize = 11;
const TURN: Duration = Duration::from_millis(1500);
const GRADIENT_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 256;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Of all its threads.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let tasks = procfs::process::Process::new(pid as i32)?.tasks()?;
    Ok(tasks
        .flatten()
        .filter_map(|task| task.schedstat().ok())
        .map(|it| it.sum_exec_runtime)
        .sum::<u64>() as f64
        / 1e9)
}

/// Two ranks compute, load and all-reduce over a link that is no bottleneck, and never sleep. So on
/// two cores all that the profiler uses is taken from them. Each turn with it is compared with the
/// mean of the turns before and after.
pub fn training(setting: Setting) -> Result<Figures> {
    let congestion = Some(setting.congestion);
    let link = Link { rate: Rate::mbit(25_000), buffer_bytes: 8 << 20, congestion };
    let mut fabric = Fabric::new(link)?;
    let hosts = [&fabric.add_host(Side::Near)?, &fabric.add_host(Side::Far)?];
    let python =
        std::env::var("VIPLANE_CURRENT_TORCH_PYTHON").context("scripts/bench sets this")?;
    let mut job = GlooJob::start_training(Some(&python), &hosts, GRADIENT_BYTES, BATCH_ROWS)?;
    job.next_steps(20)?;
    let steps = TURN.div_duration_f64(job.next_steps(20)? / 20).ceil() as usize;
    let mut turn = || Ok::<_, anyhow::Error>(job.next_steps(steps)?.as_secs_f64() / steps as f64);

    let (mut plain, mut profiled) = (vec![turn()?], Vec::new());
    let (mut starts, mut cpu_shares, mut lost) = (Vec::new(), Vec::new(), 0);
    for _ in 0..TURNS {
        // Both ranks descend from this process.
        let asked = Instant::now();
        let profiler = Profiler::start(&["--pid", &std::process::id().to_string()])?;
        starts.push(asked.elapsed().as_secs_f64());
        let (began, used) = (Instant::now(), cpu_seconds(profiler.pid())?);
        profiled.push(turn()?);
        cpu_shares.push((cpu_seconds(profiler.pid())? - used) / began.elapsed().as_secs_f64());
        let host = &profiler.stop()?.summary["host"];
        ensure!(host["calls"]["gloo::allreduce"].as_u64() >= Some(steps as u64), "{host}");
        lost += host["lost_records"].as_u64().context("no count of losses")?;
        plain.push(turn()?);
    }

    let excess = |step: f64, around: [f64; 2]| 100.0 * (step / around[0].midpoint(around[1]) - 1.0);
    let slowdowns = plain.windows(2).zip(&profiled).map(|(it, &step)| excess(step, [it[0], it[1]]));
    let noise = plain.windows(3).map(|it| excess(it[1], [it[0], it[2]]));
    let figures = [
        ("slowdown in %, under 2", median(slowdowns.collect())),
        ("the same between turns without the profiler, in %", median(noise.collect())),
        ("step without the profiler, in ms", 1e3 * median(plain)),
        ("step with it, in ms", 1e3 * median(profiled)),
        ("the profiler's own process, in % of a core", 100.0 * median(cpu_shares)),
        ("seconds until it records", median(starts)),
        ("records lost", lost as f64),
    ];
    Ok(figures.map(|(name, value)| (format!("training: {name}"), value)).into())
}

/// A library whose launches do nothing, called as fast as can be. Each passes two probes.
pub fn launches() -> Result<Figures> {
    let mut job = Built::new(&[])?.start("exec ./job launches")?;
    let launch_us = |job: &mut Process| {
        job.tell("go")?;
        let ns: f64 = job.line()?.parse()?;
        job.wait_for("done").map(|()| ns / 1e3)
    };
    let plain = launch_us(&mut job)?;
    let profiler = Profiler::of(&job, &[])?;
    let probed = launch_us(&mut job)?;
    let lost = profiler.stop()?.summary["host"]["lost_records"].as_f64();
    Ok(vec![
        ("launches: µs that the probes add to one".into(), probed - plain),
        ("launches: records lost".into(), lost.context("no count of losses")?),
    ])
}
