//! Reduces trials to one row for each cell.

use std::fmt::Write;

use serde::Serialize;

use crate::control::Control;
use crate::trial::{Cell, Trial};

/// Medians over the cell's jobs. Both multiples are of the idle median.
#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    cell: Cell,
    shaper: Option<String>,
    allreduce_ms: Option<f64>,
    times_idle: Option<f64>,
    p95_times_idle: Option<f64>,
    link_use: Option<f64>,
    request_ms: Option<f64>,
}

fn median(trials: &[Trial], cell: &Cell, figure: impl Fn(&Trial) -> Option<f64>) -> Option<f64> {
    let mut values: Vec<f64> =
        trials.iter().filter(|trial| trial.cell == *cell).filter_map(figure).collect();
    values.sort_by(f64::total_cmp);
    let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
    Some((low + high) / 2.0)
}

impl Row {
    pub fn summarise(trials: &[Trial]) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for Trial { cell, shaper, .. } in trials {
            if rows.iter().any(|row| row.cell == *cell) {
                continue;
            }
            let allreduce = |cell| median(trials, cell, |trial| Some(trial.allreduce?.median_ms));
            let idle_cell = Cell { control: Control::Idle, ..cell.clone() };
            let over_idle = |ms: Option<f64>| Some(ms? / allreduce(&idle_cell)?);
            rows.push(Self {
                cell: cell.clone(),
                shaper: shaper.clone(),
                allreduce_ms: allreduce(cell),
                times_idle: over_idle(allreduce(cell)),
                p95_times_idle: over_idle(median(trials, cell, |trial| {
                    Some(trial.allreduce?.p95_ms)
                })),
                link_use: median(trials, cell, |trial| Some(trial.link_use)),
                request_ms: median(trials, cell, |trial| Some(trial.request.median_ms)),
            });
        }
        rows
    }
}

pub fn table(rows: &[Row]) -> String {
    let mut table = String::new();
    let mut line = |cell: &str, [shaper, figures @ ..]: [String; 6]| {
        let figures = figures.map(|figure| format!("{figure:>15}")).concat();
        let _ = writeln!(table, "{cell:37}{shaper:6}{figures}");
    };
    line(
        "",
        ["", "all-reduce ms", "times idle", "p95", "link use %", "request ms"].map(Into::into),
    );
    for row in rows {
        let shown = |figure: Option<f64>, digits: usize| {
            figure.map_or("-".into(), |f| format!("{f:.digits$}"))
        };
        line(
            &row.cell.to_string(),
            [
                row.shaper.clone().unwrap_or_default(),
                shown(row.allreduce_ms, 1),
                shown(row.times_idle, 3),
                shown(row.p95_times_idle, 3),
                shown(row.link_use.map(|share| share * 100.0), 1),
                shown(row.request_ms, 2),
            ],
        );
    }
    table
}
