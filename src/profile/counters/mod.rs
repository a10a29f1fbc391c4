//! The GPUs' hardware counters, polled while a profile runs. They are a help, not a need, so no
//! fault of their source fails the profile or holds it up.

mod exporter;
mod series;
mod smi;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use self::exporter::Exporter;
pub use self::exporter::ExporterUrl;
use self::series::Reading;
pub use self::series::{Counter, Series, SeriesSummary};
use crate::report::plain;

const DEFAULT_EXPORTER: &str = "http://127.0.0.1:9400";
const NVIDIA_SMI: &str = "nvidia-smi";
/// For one poll.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Time enough to end an nvidia-smi that is running.
const PARTING: Duration = Duration::from_millis(200);
const MAX_SERIES: usize = 1024;
/// At this many, every other point goes, and polls come half as often.
const MAX_POINTS: usize = 512;

#[derive(Clone)]
pub enum Source {
    /// dcgm-exporter on its usual local port, else nvidia-smi, else none.
    Auto,
    Off,
    Exporter(ExporterUrl),
    NvidiaSmi(PathBuf),
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            NVIDIA_SMI => Ok(Self::NvidiaSmi(text.into())),
            _ if text.contains("://") => text.parse().map(Self::Exporter),
            _ => Err("it must be auto, off, nvidia-smi or dcgm-exporter's http://HOST:9400"),
        }
    }
}

#[derive(Default)]
pub struct Counters {
    pub series: Vec<Series>,
    /// Where they came from, and what went wrong.
    pub notes: Vec<String>,
}

pub struct Poller {
    log: Arc<Mutex<Log>>,
    /// Neither channel carries anything: each is dropped as a signal.
    stop: Sender<()>,
    stopped: Receiver<()>,
}

impl Poller {
    pub fn start(source: Source, interval: Duration) -> Self {
        match source {
            Source::Auto => {
                let usual = [DEFAULT_EXPORTER, NVIDIA_SMI].into_iter().flat_map(str::parse);
                Self::start_first_of(usual, interval)
            }
            named => {
                let backend = Backend::new(named);
                let log = Log { source: backend.as_ref().map(Backend::name), ..Log::default() };
                Self::spawn(backend.into_iter().collect(), interval, log)
            }
        }
    }

    /// Polls the first of `sources` that answers. It is no fault that none is there.
    pub fn start_first_of(sources: impl IntoIterator<Item = Source>, interval: Duration) -> Self {
        Self::spawn(
            sources.into_iter().filter_map(Backend::new).collect(),
            interval,
            Log::default(),
        )
    }

    fn spawn(backends: Vec<Backend>, interval: Duration, log: Log) -> Self {
        let log = Arc::new(Mutex::new(log));
        let ((stop, stopping), (running, stopped)) = (bounded(0), bounded::<()>(0));
        let shared = log.clone();
        let spawned = std::thread::Builder::new().name("gpu-counters".into()).spawn(move || {
            let _running = running;
            poll(backends, interval, &shared, &stopping);
        });
        if let Err(error) = spawned {
            lock(&log).fail(&error.into());
        }
        Self { log, stop, stopped }
    }

    /// How many polls have ended, well or badly.
    pub fn polls(&self) -> u64 {
        let log = lock(&self.log);
        log.successes + log.failures
    }

    pub fn finish(self) -> Counters {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(PARTING);
        let mut log = std::mem::take(&mut *lock(&self.log));
        log.series.sort_by_key(|series| series.counter);
        Counters { notes: log.note().into_iter().collect(), series: log.series }
    }
}

enum Backend {
    Exporter(Exporter),
    Smi(PathBuf),
}

impl Backend {
    fn new(source: Source) -> Option<Self> {
        match source {
            Source::Auto | Source::Off => None,
            Source::Exporter(url) => Some(Self::Exporter(Exporter::new(url))),
            Source::NvidiaSmi(program) => Some(Self::Smi(program)),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Exporter(exporter) => exporter.to_string(),
            Self::Smi(program) => program.display().to_string(),
        }
    }

    fn read(&self, stopping: &Receiver<()>) -> Result<Vec<Reading>> {
        let readings = match self {
            Self::Exporter(exporter) => exporter.read()?,
            Self::Smi(program) => smi::read(program, stopping)?,
        };
        ensure!(!readings.is_empty(), "its answer has no GPU counters");
        Ok(readings)
    }
}

/// Each of `backends` but the last is dropped for the next if its first poll fails.
fn poll(backends: Vec<Backend>, mut interval: Duration, log: &Mutex<Log>, stopping: &Receiver<()>) {
    let goes_on = |after| stopping.recv_timeout(after) == Err(RecvTimeoutError::Timeout);
    let mut backends = backends.into_iter().peekable();
    while let Some(backend) = backends.next() {
        loop {
            let outcome = backend.read(stopping);
            if !goes_on(Duration::ZERO) {
                return;
            }
            let mut log = lock(log);
            match outcome {
                Ok(readings) => {
                    log.add(readings);
                    interval = interval.saturating_mul(if log.thin() { 2 } else { 1 });
                }
                Err(error) if log.source.is_none() && smi::is_absent(&error) => break,
                Err(_) if log.source.is_none() && backends.peek().is_some() => break,
                Err(error) => log.fail(&error),
            }
            log.source.get_or_insert_with(|| backend.name());
            drop(log);
            if !goes_on(interval) {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Log {
    /// None until one is named or found.
    source: Option<String>,
    series: Vec<Series>,
    successes: u64,
    failures: u64,
    first_failure: Option<String>,
}

fn lock(log: &Mutex<Log>) -> std::sync::MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Log {
    fn add(&mut self, readings: Vec<Reading>) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        self.successes += 1;
        for Reading { gpu, counter, value } in readings.into_iter().take(4 * MAX_SERIES) {
            let has_room = self.series.len() < MAX_SERIES;
            match self.series.iter_mut().find(|s| s.counter == counter && s.gpu == gpu) {
                // A GPU that pods share is listed once for each of them.
                Some(series) if series.points.last().is_some_and(|&(time, _)| time == now) => {}
                Some(series) => series.points.push((now, value)),
                None if has_room => {
                    self.series.push(Series { gpu, counter, points: vec![(now, value)] })
                }
                None => {}
            }
        }
    }

    fn thin(&mut self) -> bool {
        let is_full = self.series.iter().any(|series| series.points.len() >= MAX_POINTS);
        for series in self.series.iter_mut().filter(|_| is_full) {
            series.points = series.points.iter().copied().step_by(2).collect();
        }
        is_full
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.failures += 1;
        self.first_failure.get_or_insert_with(|| plain(&format!("{error:#}")));
    }

    fn note(&self) -> Option<String> {
        let (source, polls) = (self.source.as_ref()?, self.successes + self.failures);
        Some(match (self.successes, &self.first_failure) {
            (0, None) => format!("no GPU counters from {source}: it had not answered by the end"),
            (0, Some(cause)) => format!("no GPU counters from {source}: {cause}"),
            (_, None) => format!("GPU counters from {source}"),
            (_, Some(cause)) => {
                format!(
                    "GPU counters from {source}; {} of {polls} polls failed: {cause}",
                    self.failures
                )
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_profile_keeps_few_points_from_all_of_it() {
        let mut log = Log::default();
        for poll in 0..3 * MAX_POINTS {
            log.add(vec![Reading {
                gpu: "0".into(),
                counter: Counter::SmClock,
                value: poll as f64,
            }]);
            log.thin();
        }
        let points = &log.series[0].points;
        assert!((MAX_POINTS / 2..MAX_POINTS).contains(&points.len()));
        assert_eq!(points[0].1, 0.0);
        assert!(points[points.len() - 1].1 >= (3 * MAX_POINTS - 2) as f64);
    }
}
