//! Measures a change against what is in force, in pairs of slots, and watches each for harm.
//!
//! A coin decides which slot of a pair has the change, so neither a drift nor a rhythm of the job's
//! counts for one side. While a change is on trial, a tally grows with the clock, and each step pays
//! off its usual time and the harm that is allowed. It never falls below zero. One rule thus catches
//! a job that stalls and one that slows, and a good start does not hide a bad end.
//!
//! Jobs also stall by themselves, to evaluate or to save. The stalls that most slots have are allowed
//! for. A rarer one voids its slot, with the change or without, so that it counts for neither side.
//! A change under which the job falls behind twice is to blame.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{Candidate, Limits};
use crate::report::millis;
use crate::trial::{SETTLING_SHARE, Slot};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// What the tally may reach. A step shows only once it has ended, and a busy host has hiccups.
const GRACE_STEPS: f64 = 3.0;
const LEAST_GRACE_MS: f64 = 250.0;
const GRACE_STALLS: f64 = 2.0;
/// The usual stall is the median of this many slots' longest.
const STALLS_KEPT: usize = 5;
const LEAST_STEPS_IN_A_SLOT: f64 = 4.0;
/// A job may stop for this many slots, to evaluate or to save, with nothing on trial.
const SLOTS_OF_PATIENCE: usize = 6;
/// Switching and waking late make a slot a little longer.
const OVERRUN: f64 = 1.05;

/// What trials need of a node.
pub trait Node {
    type Reading;

    /// These changes, and no others, are in force when it returns.
    fn set(&mut self, changes: &[Candidate]) -> Result<()>;
    fn read_after(&mut self, wait: Duration) -> Result<Self::Reading>;
    fn between(earlier: &Self::Reading, later: &Self::Reading) -> Slot;
    fn elapsed(&self) -> Duration;
}

/// Why trials ended before they were done.
#[derive(Debug)]
pub enum Halt {
    Interrupted,
    OutOfTime,
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Progress<'a> {
    pub elapsed: Duration,
    pub on_trial: Option<&'a Candidate>,
}

/// A whole slot, for the report's plots.
pub struct Measured {
    pub ended: Duration,
    pub on_trial: bool,
    pub step_ms: f64,
    pub slot: Slot,
}

pub struct Slots<'a, N> {
    node: &'a mut N,
    limits: Limits,
    /// If it says no, the trials end.
    go_on: &'a mut dyn FnMut(Progress<'_>) -> bool,
    pub random: fastrand::Rng,
    /// The changes that have won so far. They are in force in every slot.
    pub adopted: Vec<Candidate>,
    /// The job has fallen behind once under each of these.
    pub suspects: Vec<Candidate>,
    pairs: usize,
    pub history: Vec<Measured>,
    /// From the latest slot with nothing on trial.
    usual_ms_per_byte: f64,
    step_bytes: f64,
    /// The longest time with no step, in each slot with nothing on trial.
    stalls: Vec<Duration>,
}

impl<'a, N: Node> Slots<'a, N> {
    /// Watches the job, and changes nothing. It fails if the job is not one to measure.
    pub fn begin(
        node: &'a mut N,
        limits: Limits,
        seed: u64,
        go_on: &'a mut dyn FnMut(Progress<'_>) -> bool,
    ) -> Result<Self, Halt> {
        let mut slots = Self {
            node,
            limits,
            go_on,
            random: fastrand::Rng::with_seed(seed),
            adopted: Vec::new(),
            suspects: Vec::new(),
            pairs: 0,
            history: Vec::new(),
            usual_ms_per_byte: 0.0,
            step_bytes: 0.0,
            stalls: Vec::new(),
        };
        for _ in 0..SLOTS_OF_PATIENCE {
            if slots.measure(None)?.is_none() && slots.stalls.is_empty() {
                let slot = humantime::format_duration(limits.slot);
                return Err(Halt::Failed(anyhow!(
                    "no job took a step in {slot}, so nothing was tried: run this beside a job that \
                     `viplane flows` shows as vip, with a --slot that holds several of its steps"
                )));
            }
            let step_ms = slots.usual_step_ms();
            let least_slot = step_ms / 1000.0 * LEAST_STEPS_IN_A_SLOT / (1.0 - SETTLING_SHARE);
            if least_slot > limits.slot.as_secs_f64() {
                return Err(Halt::Failed(anyhow!(
                    "a step takes {step_ms:.0} ms, so nothing was tried: give --slot {}s or more",
                    least_slot.ceil()
                )));
            }
            if step_ms > 0.0 {
                return Ok(slots);
            }
        }
        Err(anyhow!("the job's bursts never repeated, so its steps cannot be timed").into())
    }

    pub fn pairs_left(&self) -> usize {
        let time = self.limits.duration.saturating_sub(self.node.elapsed());
        let fitting = time.div_duration_f64(self.limits.slot.mul_f64(2.0 * OVERRUN)) as usize;
        fitting.min(self.limits.pairs.saturating_sub(self.pairs))
    }

    /// The slot without the change, then the slot with it. `None`: it hurts.
    pub fn pair(&mut self, candidate: &Candidate) -> Result<Option<[Slot; 2]>, Halt> {
        loop {
            if self.pairs >= self.limits.pairs {
                return Err(Halt::OutOfTime);
            }
            self.pairs += 1;
            let before = self.random.bool().then(|| self.usual()).transpose()?;
            match (before, self.measure(Some(candidate))?) {
                (Some(off), Some(on)) => return Ok(Some([off, on])),
                (None, Some(on)) => return Ok(Some([self.usual()?, on])),
                (_, None) => drop(self.usual()?),
            }
            if self.suspects.contains(candidate) {
                return Ok(None);
            }
            self.suspects.push(candidate.clone());
        }
    }

    /// Waits for a slot in which the job keeps its pace.
    fn usual(&mut self) -> Result<Slot, Halt> {
        for _ in 0..SLOTS_OF_PATIENCE {
            if let Some(slot) = self.measure(None)? {
                return Ok(slot);
            }
        }
        Err(anyhow!("the job has stopped or stalled for {SLOTS_OF_PATIENCE} slots").into())
    }

    fn usual_step_ms(&self) -> f64 {
        self.usual_ms_per_byte * self.step_bytes
    }

    /// How far the job may fall behind. Until its pace is known, it cannot.
    fn grace_ms(&self) -> f64 {
        if self.usual_step_ms() == 0.0 {
            return f64::INFINITY;
        }
        let mut latest: Vec<_> = self.stalls.iter().rev().take(STALLS_KEPT).copied().collect();
        latest.sort();
        let usual_stall_ms = millis(latest[(latest.len() - 1) / 2]);
        LEAST_GRACE_MS.max(GRACE_STEPS * self.usual_step_ms()).max(GRACE_STALLS * usual_stall_ms)
    }

    /// `None`: the job took no step, or fell behind. A change is then left at once.
    fn measure(&mut self, on_trial: Option<&Candidate>) -> Result<Option<Slot>, Halt> {
        let (length, grace_ms) = (self.limits.slot, self.grace_ms());
        if self.node.elapsed() + length > self.limits.duration {
            return Err(Halt::OutOfTime);
        }
        self.node.set(&self.adopted.iter().chain(on_trial).cloned().collect::<Vec<_>>())?;
        let first = self.node.read_after(Duration::ZERO)?;
        let began = self.node.elapsed();
        let paid_per_byte = self.usual_ms_per_byte * (1.0 + self.limits.most_harm);
        let (mut settled, mut tally) = (None, Tally::default());

        let slot = loop {
            let elapsed = self.node.elapsed();
            if !(self.go_on)(Progress { elapsed, on_trial }) {
                return Err(Halt::Interrupted);
            }
            let left = (began + length).saturating_sub(elapsed);
            let reading = self.node.read_after(left.min(WATCH_INTERVAL))?;
            let time = self.node.elapsed() - began;

            tally.note(time, N::between(&first, &reading).job_bytes, paid_per_byte);
            if on_trial.is_some() && tally.most_behind_ms > grace_ms {
                return Ok(None);
            }
            if time >= length {
                break N::between(settled.as_ref().unwrap_or(&first), &reading);
            }
            if time >= length.mul_f64(SETTLING_SHARE) {
                settled.get_or_insert(reading);
            }
        };
        if slot.job_bytes == 0 {
            return Ok(None);
        }

        let ms_per_byte = slot.job_ms / slot.job_bytes as f64;
        // Also from a void slot, since the job may have changed its pace for good.
        if on_trial.is_none() {
            self.usual_ms_per_byte = ms_per_byte;
            self.step_bytes = slot.step_bytes.map_or(self.step_bytes, |bytes| bytes as f64);
            self.stalls.push(tally.longest_stall);
        }
        // The first step after a pause brings all of the pause with it.
        if tally.most_behind_ms.max(slot.job_ms - millis(length)) > grace_ms {
            return Ok(None);
        }
        let (ended, step_ms) = (self.node.elapsed(), ms_per_byte * self.step_bytes);
        self.history.push(Measured { ended, on_trial: on_trial.is_some(), step_ms, slot });
        Ok(Some(slot))
    }
}

/// Times count from the start of the slot.
#[derive(Default)]
struct Tally {
    bytes: u64,
    last_step: Duration,
    longest_stall: Duration,
    least_balance_ms: f64,
    /// The furthest that the job has fallen back from a point that it had reached.
    most_behind_ms: f64,
}

impl Tally {
    fn note(&mut self, time: Duration, bytes: u64, paid_ms_per_byte: f64) {
        self.longest_stall = self.longest_stall.max(time - self.last_step);
        if std::mem::replace(&mut self.bytes, bytes) != bytes {
            self.last_step = time;
        }
        let balance_ms = millis(time) - bytes as f64 * paid_ms_per_byte;
        self.least_balance_ms = self.least_balance_ms.min(balance_ms);
        self.most_behind_ms = self.most_behind_ms.max(balance_ms - self.least_balance_ms);
    }
}
