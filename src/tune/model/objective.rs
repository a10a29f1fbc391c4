//! What is minimised: the all-reduce's time, over bulk's throughput to the power of a weight.

use std::fmt;

use crate::trial::Estimate;

#[derive(Clone, Copy, Debug)]
pub struct Objective {
    /// What 1% of bulk's throughput is worth, in percent of the all-reduce's time.
    pub bulk_weight: f64,
}

impl Objective {
    pub const USUAL_WEIGHT: f64 = 0.5;

    /// A logarithm, so that differences are shares, and any units will do.
    pub fn cost(self, allreduce_time: f64, bulk_rate: f64) -> f64 {
        allreduce_time.ln() - self.bulk_weight * bulk_rate.ln()
    }
}

impl Default for Objective {
    fn default() -> Self {
        Self { bulk_weight: Self::USUAL_WEIGHT }
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weight = self.bulk_weight;
        write!(
            f,
            "Objective: the least mean all-reduce time / bulk throughput^{weight}, so 1% of \
             throughput is worth {weight}% of the all-reduce."
        )
    }
}

/// The share by which the objective falls, from two or more measurements of how the cost does.
pub fn gain(savings: impl Iterator<Item = f64>) -> Estimate {
    let Estimate { mean, low, high } = Estimate::of(savings);
    let [mean, low, high] = [mean, low, high].map(|saving| 1.0 - (-saving).exp());
    Estimate { mean, low, high }
}
