use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, value_parser};

use super::{PageFile, RunDirArg, interruption, show, tell};
use crate::failure::Kind;
use crate::profile::counters::{Counters, Poller, Source};
use crate::profile::flame::{self, Page};
use crate::profile::live::{Options, Profile, Session, Target};
use crate::profile::summary::Summary;
use crate::profile::trace::{self, Trace};
use crate::report::plain;

const USUAL_OUTPUT: &str = "profile.svg";
const COUNTER_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").args(["pid", "cgroup", "command"]))]
#[command(group = ArgGroup::new("input").args(["pid", "cgroup", "command", "gpu_trace"]).multiple(true).required(true))]
pub struct Args {
    /// Profile this process, with its threads and descendants
    #[arg(long, value_parser = value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Profile all that runs in this cgroup, or below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// How long to record [default: until the target ends, or Ctrl-C]
    #[arg(long, value_name = "TIME", requires = "target", value_parser = duration)]
    duration: Option<Duration>,
    /// Samples in a second, on each CPU
    #[arg(long, value_name = "HZ", default_value_t = 99, value_parser = value_parser!(u32).range(1..=1000))]
    frequency: u32,
    /// A trace of the PyTorch profiler, as JSON or gzip. It is read after any recording
    #[arg(long, value_name = "FILE")]
    gpu_trace: Option<PathBuf>,
    /// Where to poll the GPUs' counters: auto, off, nvidia-smi or dcgm-exporter's http://HOST:9400
    #[arg(long, value_name = "SOURCE", default_value = "auto")]
    gpu_counters: Source,
    /// The flame graphs to write, as SVG [default: profile.svg]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the folded stacks
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    /// Also write the summary, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: RunDirArg,
    /// Start this command and profile it. viplane then exits as it does
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let valid = humantime::parse_duration(text).ok().filter(|span| !span.is_zero());
    valid.ok_or("it must be a time above zero, such as 30s")
}

struct Outputs {
    graphs: PageFile,
    folded: Option<PageFile>,
    summary: Option<PageFile>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let target = match (self.pid, &self.cgroup) {
            (Some(pid), _) => Some(Target::process(pid)?),
            (_, Some(path)) => Some(Target::cgroup(path)?),
            _ => (!self.command.is_empty()).then(|| Target::Command(self.command.clone())),
        };
        self.check_paths()?;
        match target {
            Some(target) => self.record(target),
            None => {
                let outputs = self.outputs()?;
                let trace = self.gpu_trace.as_deref().map(trace::read).transpose()?;
                self.write(outputs, None, trace.as_ref(), Counters::default())
            }
        }
    }

    fn record(&self, target: Target) -> Result<()> {
        let (interrupted, name) = (interruption()?, target.to_string());
        let outputs = self.outputs()?;
        let options = Options {
            frequency_hz: self.frequency,
            duration: self.duration,
            run_dir: self.place.run_dir.clone(),
            keeps_launches: self.gpu_trace.is_some(),
            interrupted,
        };
        let mut session = Session::new(target, options)?;
        let poller = Poller::start(self.gpu_counters.clone(), COUNTER_INTERVAL);
        let profile = session.record(|| tell(format_args!("recording {}", plain(&name))));
        let counters = poller.finish();

        let (mut child, mut session) = (session.child.take(), Some(session));
        // The next signal is one that the recording has not answered.
        interrupted.store(false, Relaxed);
        let mut outlast = || {
            drop(session.take());
            child.as_mut().map_or(Ok(0), |child| exit_code(child, interrupted))
        };

        let written = profile.and_then(|mut profile| {
            // A command may write its trace last of all. A bad trace must not cost the recording.
            let read = |path| outlast().and_then(|_| join(path, &mut profile));
            let joined = self.gpu_trace.as_deref().map(read).transpose();
            let trace = joined.as_ref().ok().and_then(Option::as_ref);
            self.write(outputs, Some(&profile), trace, counters)?;
            joined.map(drop)
        });
        match outlast() {
            Ok(code @ 1..) => {
                written.unwrap_or_else(|error| tell(format_args!("{error:#}")));
                std::process::exit(code)
            }
            other => written.and(other.map(drop)),
        }
    }

    /// No file may be written twice, or over the trace.
    fn check_paths(&self) -> Result<()> {
        let place = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path));
        let others = [&self.folded, &self.summary, &self.gpu_trace].into_iter().flatten();
        let graphs = self.output.clone().unwrap_or(USUAL_OUTPUT.into());
        let places = others.chain([&graphs]).map(place).collect::<Result<Vec<_>, _>>()?;
        let is_shared = |place: &&PathBuf| places.iter().filter(|other| other == place).count() > 1;
        match places.iter().filter(is_shared).find(|place| place.is_file() || !place.exists()) {
            Some(place) => Err(Kind::Usage.error(format!("{} is named twice", place.display()))),
            None => Ok(()),
        }
    }

    fn outputs(&self) -> Result<Outputs> {
        let prepare = |path: &Option<PathBuf>| path.as_deref().map(PageFile::prepare).transpose();
        Ok(Outputs {
            graphs: prepare(&self.output)?
                .map_or_else(|| PageFile::replacing(USUAL_OUTPUT.as_ref()), Ok)?,
            folded: prepare(&self.folded)?,
            summary: prepare(&self.summary)?,
        })
    }

    fn write(
        &self,
        outputs: Outputs,
        profile: Option<&Profile>,
        trace: Option<&Trace>,
        mut counters: Counters,
    ) -> Result<()> {
        let summary = Summary::new(profile, trace, &counters);
        let mut graphs: Vec<_> = trace.into_iter().flat_map(Trace::graphs).collect();
        graphs.extend(profile.into_iter().flat_map(Profile::graphs));
        counters.series.extend(trace.iter().flat_map(|trace| &trace.timeline).cloned());
        let title = &match (profile, self.gpu_trace.as_deref().and_then(Path::file_name)) {
            (Some(profile), _) => format!("Why {} waited", profile.totals.target),
            (None, trace) => {
                format!("Why the GPU waited in {}", trace.unwrap_or_default().display())
            }
        };
        let notes = &summary.to_string().lines().map(String::from).collect::<Vec<_>>();
        let page = Page { title, notes, graphs: &graphs, timeline: &counters.series };

        let json = serde_json::to_string(&summary)? + "\n";
        // Each is tried, so that one full disk does not lose them all.
        let results = [
            outputs.graphs.write_text(&flame::svg(&page)),
            outputs.folded.map_or(Ok(()), |file| file.write_text(&flame::folded(&graphs))),
            outputs.summary.map_or(Ok(()), |file| file.write_text(&json)),
            show(&summary, self.json),
        ];
        results.into_iter().collect()
    }
}

fn join(path: &Path, profile: &mut Profile) -> Result<Trace> {
    let mut trace = trace::read(path)?;
    profile.notes.push(trace.put_under(&profile.launches)?.to_string());
    Ok(trace)
}

/// As a shell would give it. The command is never signalled: a profile must not end a job.
fn exit_code(child: &mut Child, interrupted: &AtomicBool) -> Result<i32> {
    if child.try_wait()?.is_none() && !interrupted.load(Relaxed) {
        tell(format_args!("the recording has ended; waiting for process {}", child.id()));
    }
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()));
        }
        ensure!(!interrupted.load(Relaxed), "the command goes on, as process {}", child.id());
        std::thread::sleep(Duration::from_millis(50));
    }
}
