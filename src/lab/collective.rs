//! A two-rank job that needs no PyTorch: it sleeps for its compute, then exchanges gradients in
//! Gloo's framing, so viplane has to recognise it as it would the real thing.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Host;

const PREAMBLE_BYTES: usize = 48;
const FILLER: u8 = 0x5a;
const SEND_DATA: u64 = 1;
const READY_TO_SEND: u64 = 2;
const READY_TO_RECEIVE: u64 = 3;
const ALLREDUCE_SLOT: u64 = 4 << 56;

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub compute: Duration,
    /// Each compute time differs from the mean by up to this share, evenly spread.
    pub jitter: f64,
    /// What each rank sends.
    pub bytes: usize,
}

pub struct Collective {
    ranks: [TcpStream; 2],
    step: Step,
    message: Vec<u8>,
    random: fastrand::Rng,
    disguised: bool,
}

fn preamble(opcode: u64, length: usize) -> Vec<u8> {
    let total = PREAMBLE_BYTES + if opcode == SEND_DATA { length } else { 0 };
    [total as u64, opcode, ALLREDUCE_SLOT, 0, length as u64, 0].map(u64::to_ne_bytes).concat()
}

fn receive(mut stream: &TcpStream, bytes: usize) -> io::Result<()> {
    let mut buffer = vec![0; bytes.min(1 << 18)];
    let mut left = bytes;
    while left > 0 {
        let chunk = left.min(buffer.len());
        stream.read_exact(&mut buffer[..chunk])?;
        left -= chunk;
    }
    Ok(())
}

impl Collective {
    pub fn connect(ranks: [&Host; 2], step: Step, seed: u64) -> Result<Self> {
        let mut message = preamble(SEND_DATA, step.bytes);
        message.resize(PREAMBLE_BYTES + step.bytes, FILLER);
        let random = fastrand::Rng::with_seed(seed);
        Ok(Self { ranks: ranks[0].connect(ranks[1], 0)?, step, message, random, disguised: false })
    }

    /// The same exchange in a framing that is no library's.
    pub fn disguised(mut self) -> Self {
        self.message.fill(FILLER);
        Self { disguised: true, ..self }
    }

    /// Takes one training step, and returns how long its all-reduce took.
    pub fn step(&mut self) -> Result<Duration> {
        let spread = self.step.jitter * (2.0 * self.random.f64() - 1.0);
        thread::sleep(self.step.compute.mul_f64(1.0 + spread));

        let started = Instant::now();
        self.all_reduce().context("the all-reduce failed")?;
        Ok(started.elapsed())
    }

    /// Takes steps for this long, or until `stop` says so.
    pub fn run(&mut self, time: Duration, mut stop: impl FnMut() -> bool) -> Result<Vec<Duration>> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < time && !stop() {
            times.push(self.step()?);
        }
        Ok(times)
    }

    fn all_reduce(&self) -> io::Result<()> {
        for (from, opcode) in [(0, READY_TO_SEND), (1, READY_TO_RECEIVE)] {
            let notice = preamble(if self.disguised { u64::MAX } else { opcode }, self.step.bytes);
            (&self.ranks[from]).write_all(&notice)?;
            receive(&self.ranks[1 - from], PREAMBLE_BYTES)?;
        }
        thread::scope(|scope| {
            let halves = self.ranks.each_ref().map(|mut rank| {
                let sending = scope.spawn(move || rank.write_all(&self.message));
                [sending, scope.spawn(move || receive(rank, self.message.len()))]
            });
            let panicked = |_| Err(io::Error::other("a rank panicked"));
            halves.into_iter().flatten().try_for_each(|half| half.join().unwrap_or_else(panicked))
        })
    }
}
