//! The time and memory that `viplane profile` takes to read a made-up trace of 1 GB.
//!
//! Its events have the size and the order of PyTorch's: all operators first, then each kernel
//! before its launch. A tenth of the size is read too, to show whether memory grows with it, and
//! Python loads that one whole, as the usual tools for such traces do.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

/// A launch, with its operators, takes a little more.
const BYTES_PER_LAUNCH: u64 = 1230;
const LAUNCHES_PER_STEP: u64 = 2000;
const PERIOD_US: u64 = 50;
const KERNEL_NS: u64 = 30_125;

pub fn run() -> Result<Vec<(String, f64)>> {
    let folder = tempfile::tempdir()?;
    let (trace, packed) = (folder.path().join("trace.json"), folder.path().join("trace.json.gz"));
    let mut figures = Vec::new();
    let mut keep = |what: &str, Cost { seconds, peak_mb }| {
        figures.push((format!("{what}: s"), seconds));
        figures.push((format!("{what}: peak resident MB"), peak_mb));
    };

    let launches = generate(&trace, 100_000_000)?;
    keep("trace of 0.1 GB, drawn", draw(&trace, launches)?);
    let load = "import json, sys; json.load(open(sys.argv[1]))";
    let loading = cost(Command::new("python3").args(["-c", load]).arg(&trace))?;
    keep("trace of 0.1 GB, only loaded by Python's json", loading);

    let launches = generate(&trace, 1_000_000_000)?;
    keep("trace of 1 GB, drawn", draw(&trace, launches)?);
    let mut encoder = GzEncoder::new(File::create(&packed)?, Compression::fast());
    io::copy(&mut File::open(&trace)?, &mut encoder)?;
    encoder.finish()?;
    keep("trace of 1 GB in gzip, drawn", draw(&packed, launches)?);
    Ok(figures)
}

struct Cost {
    seconds: f64,
    peak_mb: f64,
}

/// Fails unless every kernel is found under its step.
fn draw(trace: &Path, launches: u64) -> Result<Cost> {
    let folded = trace.with_extension("folded");
    let cost = cost(
        Command::new(env!("CARGO_BIN_EXE_viplane"))
            .args(["profile", "--gpu-trace"])
            .arg(trace)
            .args(["-o".as_ref(), trace.with_extension("svg").as_os_str()])
            .args(["--folded".as_ref(), folded.as_os_str()]),
    )?;
    let folded = fs::read_to_string(folded)?;
    let joined = folded.lines().filter(|line| line.starts_with("gpu_time_ns;GPU 0;ProfilerStep;"));
    let ns: u64 = joined.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum();
    ensure!(ns == launches * KERNEL_NS, "{ns} ns of kernels are under their steps");
    Ok(cost)
}

fn cost(command: &mut Command) -> Result<Cost> {
    let started = Instant::now();
    let (pid, mut status) = (command.stdout(Stdio::null()).spawn()?.id() as i32, 0);
    // SAFETY: zeros are a valid rusage, and wait4 writes only to the two places that it is given.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(reaped == pid && status == 0, "{command:?} failed");
    let peak_mb = usage.ru_maxrss as f64 * 1024.0 / 1e6;
    Ok(Cost { seconds: started.elapsed().as_secs_f64(), peak_mb })
}

/// Returns how many launches it holds.
fn generate(path: &Path, bytes: u64) -> Result<u64> {
    let launches = bytes / BYTES_PER_LAUNCH;
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    writeln!(out, r#"{{"baseTimeNanoseconds": 1700000000000000000, "traceEvents": ["#)?;
    let mut event = |category: &str, name: &str, ts: u64, ns: u64, args: &str| {
        let (pid, tid) = if category == "kernel" { (0, 7) } else { (4037, 4037) };
        let (ts, dur) = (ts + 5_000_000_000_000, ns as f64 / 1e3);
        writeln!(
            out,
            r#"  {{
    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid},
    "ts": {ts}.250, "dur": {dur:.3},
    "args": {{
      {args}
    }}
  }},"#
        )
    };
    for id in 0..launches {
        let (ts, args) = (id * PERIOD_US, format!(r#""External id": {id}, "Ev Idx": {id}"#));
        if id % LAUNCHES_PER_STEP == 0 {
            let name = format!("ProfilerStep#{}", id / LAUNCHES_PER_STEP);
            event("user_annotation", &name, ts, LAUNCHES_PER_STEP * PERIOD_US * 1000, &args)?;
        }
        event("user_annotation", &format!("layer {}", id % 40), ts + 1, 45_000, &args)?;
        event("cpu_op", &format!("aten::outer_{}", id % 25), ts + 2, 40_000, &args)?;
        event("cpu_op", &format!("aten::inner_{}", id % 125), ts + 5, 30_000, &args)?;
    }
    for id in 0..launches {
        let (ts, ids) = (id * PERIOD_US, format!(r#""External id": {id}, "correlation": {id}"#));
        let name =
            format!("void at::native::elementwise_kernel<4, Functor{}<float> >(int)", id % 125);
        let args = format!(
            r#"{ids}, "queued": 0, "device": 0, "context": 1, "stream": 7, "registers per thread": 27,
      "shared memory": 0, "blocks per SM": 22.222221, "grid": [2400, 1, 1], "block": [256, 1, 1]"#
        );
        event("kernel", &name, ts + 22, KERNEL_NS, &args)?;
        event("cuda_runtime", "cudaLaunchKernel", ts + 10, 8_000, &ids)?;
    }
    writeln!(out, r#"  {{"ph": "i", "name": "Record Window End", "ts": 0}}]}}"#)?;
    out.flush()?;
    ensure!(fs::metadata(path)?.len() >= bytes, "the trace has under {bytes} bytes");
    Ok(launches)
}
