//! Jobs to profile, and the profiler beside them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use viplane::lab::{Host, Step};

use super::{GlooJob, Process, script, torch_python};

/// A folder with `job`, and the stripped library that stands in for the GPU's.
pub struct Built(TempDir);

impl Built {
    /// With frame pointers, unless the job's `flags` say otherwise.
    pub fn new(flags: &[&str]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let compile = |source: &str, flags: &[&str]| {
            let mut cc = Command::new("cc");
            cc.args(["-Wall", "-Werror", "-fno-omit-frame-pointer", &script(source)]).args(flags);
            ensure!(cc.current_dir(&folder).status()?.success(), "cannot compile {source}");
            Ok(())
        };
        compile("profiled/gpu.c", &["-shared", "-fPIC", "-s", "-olibgpu.so"])?;
        let link = ["-pthread", "-ojob", "-L.", "-lgpu", "-Wl,-rpath,$ORIGIN"];
        compile("profiled/job.c", &[&link, flags].concat())?;
        Ok(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Runs a shell's line in the folder, and waits until the job is ready.
    pub fn start(&self, line: &str) -> Result<Process> {
        let job = Process::start(Command::new("sh").args(["-c", line]).current_dir(&self.0))?;
        job.wait_for("ready").map(|()| job)
    }
}

impl Process {
    /// Those that it has printed so far.
    pub fn skip_lines(&self) {
        self.lines.try_iter().for_each(drop);
    }
}

impl GlooJob {
    /// With training_job.py.
    pub fn start_training(
        python: Option<&str>,
        hosts: &[&Host],
        bytes: usize,
        rows: usize,
    ) -> Result<Self> {
        let python = python.map_or_else(torch_python, Into::into);
        let step = Step { compute: Duration::ZERO, jitter: 0.0, bytes };
        Self::start_script(&python, "training_job.py", hosts, step, |_, command| {
            command.arg(format!("--rows={rows}"));
            Ok(())
        })
    }

    pub fn rank(&mut self, rank: usize) -> &mut Process {
        &mut self.ranks[rank]
    }

    /// Waits for steps that all began after now, and gives their time.
    pub fn next_steps(&mut self, count: usize) -> Result<Duration> {
        self.ranks[0].skip_lines();
        self.step()?;
        (0..count).map(|_| self.step()).sum()
    }
}

pub struct Profiler {
    child: Child,
    stderr: BufReader<ChildStderr>,
    folder: TempDir,
}

pub struct Recorded {
    pub code: Option<i32>,
    pub stderr: String,
    pub summary: Value,
    pub folded: String,
    pub svg: String,
}

impl Profiler {
    /// Returns once it records. It asks no daemon and no exporter unless the flags name one.
    pub fn start(flags: &[&str]) -> Result<Self> {
        let (folder, mut command) =
            (tempfile::tempdir()?, Command::new(env!("CARGO_BIN_EXE_viplane")));
        command.args(["profile", "--folded=folded", "--summary=summary"]).current_dir(&folder);
        for (flag, default) in [("--run-dir", "."), ("--gpu-counters", "off")] {
            command.args((!flags.contains(&flag)).then_some([flag, default]).into_iter().flatten());
        }
        command.args(flags).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let stderr = BufReader::new(child.stderr.take().context("no stderr")?);
        let (mut this, mut said) = (Self { child, stderr, folder }, String::new());
        while !said.contains("viplane: recording") {
            ensure!(this.stderr.read_line(&mut said)? > 0, "viplane did not start: {said}");
        }
        Ok(this)
    }

    pub fn of(process: &Process, flags: &[&str]) -> Result<Self> {
        Self::start(&[&["--pid", &process.pid().to_string()], flags].concat())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid() as i32), signal)?)
    }

    pub fn stop(self) -> Result<Recorded> {
        self.signal(Signal::SIGINT)?;
        self.finish()
    }

    /// Waits until it ends by itself.
    pub fn finish(mut self) -> Result<Recorded> {
        let (stderr, code) = (io::read_to_string(&mut self.stderr)?, self.child.wait()?.code());
        let read = |name| {
            fs::read_to_string(self.folder.path().join(name))
                .with_context(|| format!("viplane wrote no {name}: {stderr}"))
        };
        let (summary, folded, svg) = (read("summary")?, read("folded")?, read("profile.svg")?);
        Ok(Recorded { code, stderr, summary: serde_json::from_str(&summary)?, folded, svg })
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Recorded {
    /// Of the folded stacks that hold these pieces, in this order.
    pub fn weight(&self, pieces: &[&str]) -> u64 {
        let holds = |stack: &str| pieces.iter().try_fold(stack, after).is_some();
        let stacks = self.folded.lines().filter_map(|line| line.rsplit_once(' '));
        stacks.filter(|(stack, _)| holds(stack)).filter_map(|(_, n)| n.parse::<u64>().ok()).sum()
    }
}

fn after<'a>(text: &'a str, piece: &&str) -> Option<&'a str> {
    text.split_once(piece).map(|(_, rest)| rest)
}
