//! Minimises a function of positions from 0 to 1, with CMA-ES. It needs no gradient, and compares
//! only ranks, so a cliff or a little noise does not mislead it.

use cmaes::{CMAESOptions, DVector};

const POPULATION: usize = 8;
const FIRST_STEP: f64 = 0.3;
/// Beyond the ends the function is flat, so a slope leads back.
const COST_OF_STRAYING: f64 = 0.1;

/// Calls `cost` exactly `trials` times, at `start` first, and returns the best of those positions.
pub fn minimise(
    start: &[f64],
    trials: usize,
    seed: u64,
    mut cost: impl FnMut(&[f64]) -> f64,
) -> Vec<f64> {
    let mut best = (cost(start), start.to_vec());
    let (mut left, mut seeds) = (trials.saturating_sub(1), fastrand::Rng::with_seed(seed));
    // It stops by itself where all is flat, and is then started again.
    while left > 0 {
        let options = CMAESOptions::new(best.1.clone(), FIRST_STEP)
            .population_size(POPULATION)
            .max_generations(left.div_ceil(POPULATION))
            .seed(seeds.u64(..));
        let objective = |point: &DVector<f64>| {
            let Some(rest) = left.checked_sub(1) else { return best.0 };
            left = rest;
            let inside: Vec<f64> = point.iter().map(|at| at.clamp(0.0, 1.0)).collect();
            let strayed: f64 = point.iter().zip(&inside).map(|(a, b)| (a - b).powi(2)).sum();
            let found = cost(&inside);
            if found < best.0 {
                best = (found, inside);
            }
            found + COST_OF_STRAYING * strayed
        };
        options.build(objective).expect("the options are constants").run();
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_a_minimum_inside_and_one_at_the_end() {
        let bowl = |at: &[f64]| (at[0] - 0.3).powi(2) + (at[1] - 0.8).powi(2) + at[2];
        let found = minimise(&[1.0, 0.0, 1.0], 200, 1, bowl);
        assert!(bowl(&found) < 0.005, "{found:?}");
        assert_eq!(found, minimise(&[1.0, 0.0, 1.0], 200, 1, bowl));
        assert_ne!(found, minimise(&[1.0, 0.0, 1.0], 200, 2, bowl));
    }

    #[test]
    fn it_makes_the_trials_that_it_is_given_also_on_flat_ground() {
        for trials in [1, 2, 9, 500] {
            let mut made = 0;
            let found = minimise(&[0.2, 0.4], trials, 1, |_| {
                made += 1;
                1.0
            });
            assert_eq!((made, found), (trials, vec![0.2, 0.4]));
        }
    }
}
