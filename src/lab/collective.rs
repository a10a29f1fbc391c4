//! A two-rank job that needs no PyTorch: it sleeps for its compute, then exchanges gradients in
//! Gloo's framing, so viplane has to recognise it as it would the real thing.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{MsgFlags, recv, send};

use super::Host;

const PREAMBLE_BYTES: usize = 48;
const CHUNK_BYTES: usize = 128 * 1024;
const TIMEOUT_MS: u16 = 20_000;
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

/// What one rank has yet to send and to receive.
struct Exchange<'a> {
    stream: &'a TcpStream,
    unsent: &'a [u8],
    unreceived: usize,
}

impl Exchange<'_> {
    fn wanted(&self) -> PollFlags {
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::POLLOUT, !self.unsent.is_empty());
        wanted.set(PollFlags::POLLIN, self.unreceived > 0);
        wanted
    }

    fn take_turn(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let (fd, flags) =
            (self.stream.as_raw_fd(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
        let unless_blocked = |moved: nix::Result<usize>| {
            if moved == Err(Errno::EAGAIN) { Ok(None) } else { moved.map(Some) }
        };
        if !self.unsent.is_empty() {
            let chunk = &self.unsent[..self.unsent.len().min(CHUNK_BYTES)];
            self.unsent = &self.unsent[unless_blocked(send(fd, chunk, flags))?.unwrap_or(0)..];
        }
        if self.unreceived > 0 {
            match unless_blocked(recv(fd, &mut buffer[..self.unreceived.min(CHUNK_BYTES)], flags))?
            {
                Some(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                bytes => self.unreceived -= bytes.unwrap_or(0),
            }
        }
        Ok(())
    }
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
            (&self.ranks[1 - from]).read_exact(&mut [0; PREAMBLE_BYTES])?;
        }

        // One thread takes the ranks in turn, so that on a small machine neither waits for a CPU.
        let (unsent, unreceived) = (&self.message[..], self.message.len());
        let mut ranks = self.ranks.each_ref().map(|stream| Exchange { stream, unsent, unreceived });
        let mut buffer = vec![0; CHUNK_BYTES];
        while ranks.iter().any(|rank| !rank.wanted().is_empty()) {
            let mut waits =
                ranks.each_ref().map(|rank| PollFd::new(rank.stream.as_fd(), rank.wanted()));
            match poll(&mut waits, TIMEOUT_MS) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            ranks.iter_mut().try_for_each(|rank| rank.take_turn(&mut buffer))?;
        }
        Ok(())
    }
}
