//! Peers take turns, so that a slow spell of the machine falls on all of them.

use anyhow::Result;

use crate::figures::Figures;

/// The median of each figure, where every round gives the same figures in the same order.
pub fn medians(rounds: usize, mut round: impl FnMut() -> Result<Figures>) -> Result<Figures> {
    let all = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let median = |(index, (name, _)): (usize, &(String, f64))| {
        let mut values: Vec<f64> = all.iter().map(|figures| figures[index].1).collect();
        values.sort_by(f64::total_cmp);
        (name.clone(), values[values.len() / 2])
    };
    Ok(all[0].iter().enumerate().map(median).collect())
}
