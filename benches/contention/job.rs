//! The training jobs. A step is everything between the ends of two all-reduces.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use serde::{Deserialize, Serialize};
use viplane::lab::{Collective, Host, Stage, Step};

use crate::trial::Lab;
use crate::workloads::GlooJob;

const PREFETCHED_BATCHES: usize = 2;
const STEPS_PER_CHECKPOINT: usize = 4;
const OTHER_STEP: Step =
    Step { compute: Duration::from_millis(170), jitter: 0.05, bytes: 1_000_000 };

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    /// Compute, then an all-reduce: PyTorch natively, a stand-in with its framing in the guest
    Plain,
    /// Each step waits for a batch that is prefetched over the network
    Loader,
    /// Every fourth step waits for a checkpoint to be written
    Checkpoint,
    /// Collectives that barely pause, and a loader beside them
    Overlap,
    /// A collective in a framing that viplane does not know
    Unrecognised,
    /// A second job on the same nodes, with a rhythm of its own
    TwoJobs,
}

enum Ranks {
    Gloo(GlooJob),
    BuiltIn(Collective),
}

pub struct Job {
    ranks: Ranks,
    batches: Option<Receiver<()>>,
    checkpoints: Option<Store>,
    /// The second job runs until this is dropped.
    _other_job: Option<Sender<()>>,
    steps: usize,
}

impl Job {
    pub fn start(
        stage: &Stage,
        lab: Lab,
        work: Work,
        jitter: Option<f64>,
        seed: u64,
    ) -> Result<Self> {
        let (compute_ms, usual_jitter, bytes) = match (work, lab) {
            (Work::Overlap, _) => (1, 0.0, 2_500_000),
            (Work::Loader, _) => (30, 0.05, 2_500_000),
            (Work::Plain, Lab::Native) => (100, 0.0, 6_000_000),
            _ => (80, 0.05, 2_500_000),
        };
        let compute = Duration::from_millis(compute_ms);
        let step = Step { compute, jitter: jitter.unwrap_or(usual_jitter), bytes };

        let hosts: Vec<&Host> = stage.ranks.iter().collect();
        let pair = || Collective::connect([hosts[0], hosts[1]], step, seed);
        let ranks = match (work, lab) {
            (Work::Plain, Lab::Native) => Ranks::Gloo(GlooJob::start(&hosts, step)?),
            (Work::Unrecognised, _) => Ranks::BuiltIn(pair()?.disguised()),
            _ => Ranks::BuiltIn(pair()?),
        };
        let store = |bytes, reads| Store::connect(hosts[0], &stage.storage, bytes, reads);
        let mut job = Self {
            ranks,
            batches: match work {
                Work::Loader => Some(store(6_000_000, true)?.prefetch()),
                Work::Overlap => Some(store(500_000, true)?.prefetch()),
                _ => None,
            },
            checkpoints: (work == Work::Checkpoint)
                .then(|| store(20_000_000, false))
                .transpose()?,
            _other_job: (work == Work::TwoJobs)
                .then(|| {
                    Collective::connect([hosts[0], hosts[1]], OTHER_STEP, seed).map(keep_running)
                })
                .transpose()?,
            steps: 0,
        };
        job.step()?;
        Ok(job)
    }

    /// Returns how long the all-reduce took.
    fn step(&mut self) -> Result<Duration> {
        self.steps += 1;
        if let Some(batches) = &self.batches {
            batches.recv().context("the loader has failed")?;
        }
        if let Some(store) = &mut self.checkpoints
            && self.steps.is_multiple_of(STEPS_PER_CHECKPOINT)
        {
            store.exchange()?;
        }
        match &mut self.ranks {
            Ranks::Gloo(job) => job.step(),
            Ranks::BuiltIn(job) => job.step(),
        }
    }

    /// Each all-reduce's time, over whole rounds of checkpoints.
    pub fn run(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let round = if self.checkpoints.is_some() { STEPS_PER_CHECKPOINT } else { 1 };
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < time || !times.len().is_multiple_of(round) {
            times.push(self.step()?);
        }
        Ok(times)
    }
}

fn keep_running(mut job: Collective) -> Sender<()> {
    let (running, stop) = bounded(0);
    thread::spawn(move || job.run(Duration::MAX, || stop.try_recv() != Err(TryRecvError::Empty)));
    running
}

/// A storage server's connection, on which each request is answered before the next.
struct Store {
    client: TcpStream,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Store {
    fn connect(node: &Host, storage: &Host, bytes: usize, reads: bool) -> Result<Self> {
        let [client, mut server] = node.connect(storage, 0)?;
        let (small, large) = (vec![0xc5; 100], vec![0xc5; bytes]);
        let (request, reply) = if reads { (small, large) } else { (large, small) };
        let (mut heard, answer) = (request.clone(), reply.clone());
        thread::spawn(move || {
            while server.read_exact(&mut heard).and_then(|()| server.write_all(&answer)).is_ok() {}
        });
        Ok(Self { client, request, reply })
    }

    fn exchange(&mut self) -> Result<()> {
        self.client.write_all(&self.request)?;
        Ok(self.client.read_exact(&mut self.reply)?)
    }

    fn prefetch(mut self) -> Receiver<()> {
        let (fetched, batches) = bounded(PREFETCHED_BATCHES);
        thread::spawn(move || while self.exchange().is_ok() && fetched.send(()).is_ok() {});
        batches
    }
}
