//! Compares the slots pair by pair, so that a slow drift of the job counts for neither side.

use std::fmt;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Rate;
use crate::report::write_table;

pub const LEAST_PAIRS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// Of the bursts that ended in it, and their time with the gaps before them.
    pub job_bytes: u64,
    pub job_ms: f64,
    pub step_bytes: Option<u64>,
    pub bulk: Rate,
}

/// A mean, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Effect {
    pub off: Estimate,
    pub on: Estimate,
    /// On less off.
    pub change: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Benefit,
    NoBenefit,
    Harm,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    v: u32,
    pub pairs: usize,
    pub verdict: Verdict,
    pub step_ms: Effect,
    pub bulk_bps: Effect,
}

/// Student's t at 97.5%. Beyond the table, this expansion is within 0.5%.
fn critical_t(freedom: usize) -> f64 {
    let expanded = 1.96 + 2.372 / freedom as f64 + 2.823 / (freedom * freedom) as f64;
    [12.706, 4.303, 3.182, 2.776, 2.571].get(freedom - 1).copied().unwrap_or(expanded)
}

impl Estimate {
    /// Of two values or more.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values: Vec<f64> = values.collect();
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = critical_t(values.len() - 1) * (variance / count).sqrt();
        Self { mean, low: mean - margin, high: mean + margin }
    }
}

impl Effect {
    fn of(pairs: &[[Slot; 2]], figure: impl Fn(&Slot) -> f64) -> Self {
        let values = || pairs.iter().map(|pair| pair.each_ref().map(&figure));
        Self {
            off: Estimate::of(values().map(|[off, _]| off)),
            on: Estimate::of(values().map(|[_, on]| on)),
            change: Estimate::of(values().map(|[off, on]| on - off)),
        }
    }
}

impl Comparison {
    /// Each pair is its off slot, then its on slot.
    pub fn of(all: &[[Slot; 2]]) -> Result<Self> {
        let pairs: Vec<[Slot; 2]> =
            all.iter().filter(|pair| pair.iter().all(|slot| slot.job_bytes > 0)).copied().collect();
        ensure!(
            pairs.len() >= LEAST_PAIRS,
            "the job took steps in both slots of {} of {} pairs, and {LEAST_PAIRS} are needed: \
             run the trial beside a job that is recognised as vip, with slots that hold several steps",
            pairs.len(),
            all.len(),
        );
        let mut sizes: Vec<u64> = pairs.iter().filter_map(|[_, on]| on.step_bytes).collect();
        sizes.sort_unstable();
        let step_bytes = *sizes
            .get(sizes.len() / 2)
            .context("the job's bursts never repeated, so its steps cannot be told")?;

        let step_ms =
            Effect::of(&pairs, |slot| slot.job_ms * step_bytes as f64 / slot.job_bytes as f64);
        let verdict = match step_ms.change {
            Estimate { high: ..0.0, .. } => Verdict::Benefit,
            Estimate { low, .. } if low > 0.0 => Verdict::Harm,
            _ => Verdict::NoBenefit,
        };
        Ok(Self {
            v: 1,
            pairs: pairs.len(),
            verdict,
            step_ms,
            bulk_bps: Effect::of(&pairs, |slot| slot.bulk.bps() as f64),
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |name: &str, Effect { off, on, change }, unit: f64| {
            let [off, on, change] = [off, on, change].map(|Estimate { mean, low, high }| {
                format!("{:.1} ({:.1} to {:.1})", mean / unit, low / unit, high / unit)
            });
            [name.into(), off, on, change]
        };
        let rows = [row("step, ms", self.step_ms, 1.0), row("bulk, Mbit/s", self.bulk_bps, 1e6)];
        write_table(f, ["", "off", "on", "change"], rows.into_iter())?;
        writeln!(f, "Means with 95% intervals, from {} pairs of slots.", self.pairs)?;
        let percent = (self.step_ms.change.mean / self.step_ms.off.mean * 100.0).abs();
        match self.verdict {
            Verdict::Benefit => writeln!(f, "Steps are {percent:.1}% shorter with viplane."),
            Verdict::Harm => writeln!(f, "Steps are {percent:.1}% longer with viplane."),
            Verdict::NoBenefit => {
                writeln!(f, "There is no benefit that this trial can tell from noise.")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(steps: impl IntoIterator<Item = [f64; 2]>) -> Result<Comparison> {
        let slot = |ms: f64| Slot {
            job_bytes: 1000,
            job_ms: ms * 10.0,
            step_bytes: Some(100),
            bulk: Rate::ZERO,
        };
        Comparison::of(&steps.into_iter().map(|pair| pair.map(slot)).collect::<Vec<_>>())
    }

    #[test]
    fn the_interval_is_students_and_a_drift_does_not_widen_it() {
        let faster = compare([[100.0, 91.0], [200.0, 190.0], [300.0, 289.0]]).unwrap();
        let Estimate { mean, high, .. } = faster.step_ms.change;
        assert_eq!(
            (faster.verdict, mean, (high * 1000.0).round()),
            (Verdict::Benefit, -10.0, -7516.0)
        );
        assert_eq!(
            compare([[91.0, 100.0], [90.0, 100.0], [89.0, 100.0]]).unwrap().verdict,
            Verdict::Harm
        );
        assert!(compare([[2.0, 1.0]; 2]).unwrap_err().to_string().contains("3 are needed"));
    }

    #[test]
    fn noise_alone_passes_for_an_effect_once_in_twenty() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut trial =
            || compare([(); 10].map(|()| [(); 2].map(|()| 100.0 + random.f64()))).unwrap().verdict;
        assert!((70..130).contains(&(0..2000).filter(|_| trial() != Verdict::NoBenefit).count()));
    }
}
