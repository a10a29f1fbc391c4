//! Reduces trials to one row for each cell.

use std::fmt::Write;

use serde::Serialize;

use crate::control::Control;
use crate::trial::{Cell, Trial};

/// Medians over the cell's jobs.
#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    cell: Cell,
    shaper: Option<String>,
    allreduce_ms: Option<f64>,
    /// Both are multiples of the idle median.
    times_idle: Option<f64>,
    p95_times_idle: Option<f64>,
    /// The whole step, as a multiple of the same with nothing in control of the link.
    step_times_uncontrolled: Option<f64>,
    link_use: Option<f64>,
    request_ms: Option<f64>,
    stolen: Option<f64>,
}

fn median(trials: &[Trial], cell: &Cell, figure: impl Fn(&Trial) -> f64) -> Option<f64> {
    let mut values: Vec<f64> =
        trials.iter().filter(|trial| trial.cell == *cell).map(figure).collect();
    values.sort_by(f64::total_cmp);
    let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
    Some((low + high) / 2.0)
}

impl Row {
    pub fn summarise(trials: &[Trial]) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for trial in trials {
            if rows.iter().all(|row| row.cell != trial.cell) {
                rows.push(Self::of(trials, trial));
            }
        }
        rows
    }

    fn of(trials: &[Trial], Trial { cell, shaper, .. }: &Trial) -> Self {
        let allreduce = |cell: &Cell| median(trials, cell, |trial| trial.allreduce.median_ms);
        let step = |cell: &Cell| median(trials, cell, |trial| trial.step_ms);
        let over_idle = |ms: Option<f64>| Some(ms? / allreduce(&cell.under(Control::Idle))?);
        let uncontrolled = if cell.control.has_bulk() { Control::None } else { Control::Idle };
        Self {
            cell: cell.clone(),
            shaper: shaper.clone(),
            allreduce_ms: allreduce(cell),
            times_idle: over_idle(allreduce(cell)),
            p95_times_idle: over_idle(median(trials, cell, |trial| trial.allreduce.p95_ms)),
            step_times_uncontrolled: step(cell)
                .zip(step(&cell.under(uncontrolled)))
                .map(|(a, b)| a / b),
            link_use: median(trials, cell, |trial| trial.link_use),
            request_ms: median(trials, cell, |trial| trial.request.median_ms),
            stolen: median(trials, cell, |trial| trial.stolen),
        }
    }
}

pub fn table(rows: &[Row]) -> String {
    let mut table = String::new();
    let mut line = |cell: &str, [shaper, figures @ ..]: [String; 8]| {
        let figures = figures.map(|figure| format!("{figure:>11}")).concat();
        let _ = writeln!(table, "{cell:52}{shaper:4}{figures}");
    };
    let titles =
        ["", "median ms", "times idle", "p95", "step", "link use %", "request ms", "stolen %"];
    line("", titles.map(Into::into));
    let shown =
        |figure: Option<f64>, digits| figure.map_or("-".into(), |f| format!("{f:.digits$}"));
    for row in rows {
        let cells = [
            row.shaper.clone().unwrap_or_default(),
            shown(row.allreduce_ms, 1),
            shown(row.times_idle, 3),
            shown(row.p95_times_idle, 3),
            shown(row.step_times_uncontrolled, 3),
            shown(row.link_use.map(|share| share * 100.0), 1),
            shown(row.request_ms, 2),
            shown(row.stolen.map(|share| share * 100.0), 1),
        ];
        line(&row.cell.to_string(), cells);
    }
    table
}
