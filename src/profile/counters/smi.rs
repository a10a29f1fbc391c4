//! Runs nvidia-smi, which hangs when a GPU does.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crossbeam_channel::{Receiver, TryRecvError};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::TIMEOUT;
use super::series::{Counter, Reading};

const MAX_OUTPUT_BYTES: usize = 1 << 16;
const STEP_MS: u8 = 10;

const COLUMNS: [(&str, Counter); 5] = [
    ("utilization.gpu", Counter::Busy),
    ("utilization.memory", Counter::MemoryBusy),
    ("memory.used", Counter::MemoryUsed),
    ("clocks.sm", Counter::SmClock),
    ("clocks.mem", Counter::MemoryClock),
];

pub fn read(program: &Path, stopping: &Receiver<()>) -> Result<Vec<Reading>> {
    let (pipe, input) = io::pipe()?;
    let mut child = Command::new(program)
        .arg(format!("--query-gpu=index,{}", COLUMNS.map(|(name, _)| name).join(",")))
        .arg("--format=csv,noheader,nounits")
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input)
        // Ctrl-C is for the profile, and a wrapper script must end with what it runs.
        .process_group(0)
        .spawn()?;
    let output = collect(&mut child, pipe, stopping);
    if output.is_err() {
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    }
    let (status, output) = (child.wait()?, output?);
    let output = String::from_utf8_lossy(&output);
    // It fails if one GPU is lost, and still lists the others.
    let readings: Vec<_> = output.lines().flat_map(readings).collect();
    if readings.is_empty() && !status.success() {
        bail!("it failed ({status}): {:.200}", output.trim().lines().next().unwrap_or_default());
    }
    Ok(readings)
}

pub fn is_absent(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::NotFound)
}

fn collect(child: &mut Child, mut pipe: PipeReader, stopping: &Receiver<()>) -> Result<Vec<u8>> {
    let (started, mut output, mut chunk) = (Instant::now(), Vec::new(), [0; 4096]);
    loop {
        ensure!(stopping.try_recv() == Err(TryRecvError::Empty), "the profile has ended");
        ensure!(started.elapsed() < TIMEOUT, "it does not answer in {} s", TIMEOUT.as_secs());
        ensure!(output.len() <= MAX_OUTPUT_BYTES, "it prints over {MAX_OUTPUT_BYTES} bytes");
        if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], STEP_MS) != Ok(1) {
            continue;
        }
        match pipe.read(&mut chunk)? {
            0 if child.try_wait()?.is_some() => return Ok(output),
            0 => std::thread::sleep(Duration::from_millis(STEP_MS.into())),
            count => output.extend_from_slice(&chunk[..count]),
        }
    }
}

fn readings(line: &str) -> Vec<Reading> {
    let fields: Vec<_> = line.split(',').collect();
    match &fields[..] {
        [gpu, values @ ..] if values.len() == COLUMNS.len() && gpu.parse::<u32>().is_ok() => {
            let columns = COLUMNS.iter().zip(values);
            columns
                .filter_map(|(&(_, counter), text)| Reading::parse(gpu, counter, text, 1.0))
                .collect()
        }
        _ => Vec::new(),
    }
}
