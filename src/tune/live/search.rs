//! Picks the change that looks best, and believes it only after trials that did not pick it.
//!
//! A round gives every candidate a pair of slots, then the better half another, and so on until one
//! is left (successive halving). In a small field, where it costs little, each gets several. The best
//! of twenty looks good by luck alone, so those pairs prove nothing. The winner gets fresh ones, whose
//! number is fixed beforehand, and is adopted if the whole 95% interval of its steps is shorter. Then
//! the next round begins, on top of it. The first winner that fails ends the search, so noise passes
//! for a gain in one search of forty at most, however many candidates there are.

use super::slots::{Halt, Node, Slots};
use super::{Candidate, Limits};
use crate::trial::{Comparison, LEAST_PAIRS, Slot, Verdict};

pub const LEAST_CONFIRMING_PAIRS: usize = 6;
const MOST_CONFIRMING_PAIRS: usize = 12;
const LEAST_PAIRS_IN_A_PASS: usize = 8;
/// Below this there is no bulk traffic to speak of.
pub const LEAST_BULK_BPS: f64 = 1e6;

pub struct Tried {
    pub candidate: Candidate,
    /// Of the latest round that it was in.
    pub screened: Vec<[Slot; 2]>,
    pub fate: Fate,
}

#[derive(Debug)]
pub enum Fate {
    /// Another looked better, or time ran out.
    Open,
    Hurt,
    /// The shares that it took from bulk, and off a step.
    Starves {
        loss: f64,
        gain: f64,
    },
    /// It looked best, but the trials ended before it was confirmed.
    CutShort,
    Unconfirmed(Comparison),
    Adopted(Comparison),
}

impl Tried {
    pub fn new(candidate: Candidate) -> Self {
        Self { candidate, screened: Vec::new(), fate: Fate::Open }
    }

    /// The share by which steps were shorter while it was screened.
    pub fn promise(&self) -> Option<f64> {
        (!self.screened.is_empty()).then(|| step_gain(&self.screened))
    }
}

fn step_gain(pairs: &[[Slot; 2]]) -> f64 {
    let pace = |slot: &Slot| slot.job_ms / slot.job_bytes as f64;
    pairs.iter().map(|[off, on]| 1.0 - pace(on) / pace(off)).sum::<f64>() / pairs.len() as f64
}

/// The share of its throughput that bulk lost. What the faster job took of the link is no loss.
fn bulk_loss(pairs: &[[Slot; 2]]) -> f64 {
    let mean = |side: usize, bps: fn(&Slot) -> f64| {
        pairs.iter().map(|pair| bps(&pair[side])).sum::<f64>() / pairs.len() as f64
    };
    let [off, on] = [0, 1].map(|side| mean(side, |slot| slot.bulk.bps() as f64));
    let [job_off, job_on] =
        [0, 1].map(|side| mean(side, |slot| slot.job_bytes as f64 * 8000.0 / slot.job_ms));
    if off < LEAST_BULK_BPS { 0.0 } else { (off - on - (job_on - job_off).max(0.0)) / off }
}

/// Fills in each candidate's fate. What it has decided holds even if it is halted.
pub fn search<N: Node>(
    slots: &mut Slots<'_, N>,
    limits: Limits,
    all: &mut [Tried],
) -> Result<(), Halt> {
    loop {
        let is_in_the_running = |tried: &&mut Tried| {
            matches!(tried.fate, Fate::Open)
                && tried.promise().is_none_or(|gain| gain > 0.0)
                && slots.adopted.iter().all(|won| won.setting != tried.candidate.setting)
        };
        let mut field: Vec<_> = all.iter_mut().filter(is_in_the_running).collect();
        if field.is_empty() {
            return Ok(());
        }
        if slots.pairs_left() < LEAST_CONFIRMING_PAIRS {
            return Err(Halt::OutOfTime);
        }
        slots.random.shuffle(&mut field);
        let Some(winner) = screen(slots, limits, field)? else { continue };

        winner.fate = Fate::CutShort;
        winner.fate = confirm(slots, limits, &winner.candidate)?;
        match winner.fate {
            Fate::Adopted(_) => slots.adopted.push(winner.candidate.clone()),
            Fate::Unconfirmed(_) => return Ok(()),
            _ => {}
        }
    }
}

/// `None`: all that were left have dropped out.
fn screen<'a, N: Node>(
    slots: &mut Slots<'_, N>,
    limits: Limits,
    mut field: Vec<&'a mut Tried>,
) -> Result<Option<&'a mut Tried>, Halt> {
    // One more than is needed, since a pair that hurts takes longer.
    let kept_back =
        (slots.pairs_left() / 3).clamp(LEAST_CONFIRMING_PAIRS, MOST_CONFIRMING_PAIRS) + 1;
    let mut is_first_pass = true;
    while field.len() > 1 && slots.pairs_left() > kept_back {
        let count = field.len();
        for turn in 0..LEAST_PAIRS_IN_A_PASS.next_multiple_of(count) {
            let tried = &mut field[turn % count];
            if slots.pairs_left() <= kept_back || !matches!(tried.fate, Fate::Open) {
                continue;
            }
            let Some(pair) = slots.pair(&tried.candidate)? else {
                tried.fate = Fate::Hurt;
                continue;
            };
            if is_first_pass && turn < count {
                tried.screened.clear();
            }
            tried.screened.push(pair);
            // Transfers come and go, so one pair says little of bulk.
            let least_loss = tried.screened.chunks(1).map(bulk_loss).fold(1.0, f64::min);
            if tried.screened.len() > 1 && least_loss > limits.most_bulk_loss {
                tried.fate = Fate::Starves { loss: least_loss, gain: step_gain(&tried.screened) };
            }
        }
        is_first_pass = false;

        field.retain(|tried| matches!(tried.fate, Fate::Open));
        let promise = |tried: &Tried| tried.promise().unwrap_or(0.0);
        field.sort_by(|one, other| promise(other).total_cmp(&promise(one)));
        field.truncate(count.div_ceil(2));
    }
    Ok(field.into_iter().next())
}

fn confirm<N: Node>(
    slots: &mut Slots<'_, N>,
    limits: Limits,
    candidate: &Candidate,
) -> Result<Fate, Halt> {
    let planned = slots.pairs_left().clamp(LEAST_CONFIRMING_PAIRS, MOST_CONFIRMING_PAIRS);
    let mut pairs = Vec::new();
    let comparison = loop {
        match slots.pair(candidate) {
            Ok(Some(pair)) => pairs.push(pair),
            Ok(None) => return Ok(Fate::Hurt),
            // Void slots have taken the time of the last pairs.
            Err(Halt::OutOfTime) if pairs.len() >= LEAST_CONFIRMING_PAIRS => {
                break Comparison::of(&pairs)?;
            }
            Err(halt) => return Err(halt),
        }
        if pairs.len() >= LEAST_PAIRS {
            // Only bad news ends it early. Stopping at good news would let luck choose the moment.
            let comparison = Comparison::of(&pairs)?;
            if pairs.len() == planned || comparison.verdict == Verdict::Harm {
                break comparison;
            }
        }
    };
    Ok(match (comparison.verdict, bulk_loss(&pairs)) {
        (Verdict::Benefit, loss) if loss > limits.most_bulk_loss => {
            Fate::Starves { loss, gain: step_gain(&pairs) }
        }
        (Verdict::Benefit, _) => Fate::Adopted(comparison),
        _ => Fate::Unconfirmed(comparison),
    })
}
