//! Shares a bottleneck among jobs by their weights, however many flows each has.
//!
//! Flows settle at windows in proportion to their steps. So each job's flows get a factor on their
//! step, which grows while the job has less than its share and shrinks while it has more. That
//! caps nobody: what one job leaves, the others take, wherever the bottleneck is.

/// Large steps would raise the queue, so factors go above 1 only once others are this low.
const LEAST_FACTOR: f64 = 1.0 / 16.0;
const MOST_CHANGE: f64 = 2.0;

/// A job that is sending on one path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rival {
    /// Any number in proportion to the share that it should have.
    pub claim: f64,
    /// What it has lately had.
    pub rate: f64,
    pub factor: f64,
}

pub(super) fn rebalance(rivals: &mut [Rival]) {
    let total = |of: fn(&Rival) -> f64| rivals.iter().map(of).sum::<f64>().max(f64::MIN_POSITIVE);
    let (claims, rates) = (total(|rival| rival.claim), total(|rival| rival.rate));
    for rival in rivals.iter_mut() {
        let shortfall = (rival.claim / claims) / (rival.rate / rates).max(f64::MIN_POSITIVE);
        rival.factor *= shortfall.sqrt().clamp(1.0 / MOST_CHANGE, MOST_CHANGE);
    }

    let most = rivals.iter().map(|rival| rival.factor).fold(f64::MIN_POSITIVE, f64::max);
    let relative = |rival: &Rival| (rival.factor / most).max(LEAST_FACTOR * LEAST_FACTOR);
    let lift = (LEAST_FACTOR / rivals.iter().map(relative).fold(1.0, f64::min)).max(1.0);
    rivals.iter_mut().for_each(|rival| rival.factor = (relative(rival) * lift).max(LEAST_FACTOR));
}

/// Splits `whole` by weight, and passes on what one does not want. Each is its weight and its want.
pub(super) fn split(whole: f64, takers: &[(f64, f64)]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..takers.len()).collect();
    order.sort_by(|&a, &b| (takers[a].1 / takers[a].0).total_cmp(&(takers[b].1 / takers[b].0)));
    let all_weights: f64 = takers.iter().map(|taker| taker.0).sum();
    let (mut parts, mut left, mut weights) = (vec![0.0; takers.len()], whole, all_weights);
    for index in order {
        let (weight, want) = takers[index];
        parts[index] = want.min(left * weight / weights);
        (left, weights) = (left - parts[index], weights - weight);
    }
    parts.iter().zip(takers).map(|(part, taker)| part + left * taker.0 / all_weights).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_does_not_want_goes_to_the_others_by_weight() {
        assert_eq!(split(100.0, &[(1.0, 1e9), (4.0, 20.0), (3.0, 1e9)]), [20.0, 20.0, 60.0]);
        assert_eq!(split(100.0, &[(1.0, 10.0), (1.0, 30.0)]), [40.0, 60.0]);
    }

    #[test]
    fn one_flow_gets_its_jobs_share_against_eight() {
        let mut rivals = [3.0, 1.0].map(|claim| Rival { claim, rate: 0.0, factor: 1.0 });
        for _ in 0..20 {
            (rivals[0].rate, rivals[1].rate) = (rivals[0].factor, 8.0 * rivals[1].factor);
            rebalance(&mut rivals);
        }
        assert!((rivals[0].rate / rivals[1].rate - 3.0).abs() < 0.01, "{rivals:?}");
        assert_eq!(rivals[1].factor, LEAST_FACTOR);
    }
}
