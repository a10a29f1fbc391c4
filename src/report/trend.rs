//! The lanes' recent rates, as a line of bars for each.

use std::collections::VecDeque;
use std::fmt;

use super::Status;
use crate::policy::{Direction, Lane, PerDirection, PerLane};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LABEL_COLUMNS: usize = 14;

/// Summed over the devices.
#[derive(Default)]
pub struct Trend(VecDeque<PerDirection<PerLane<u64>>>);

impl Trend {
    /// It keeps what fits in so many columns.
    pub fn add(&mut self, status: &Status, columns: usize) {
        let rate = |way, lane: Lane| {
            status.devices.iter().map(|device| device.traffic.lanes(way)[lane].rate_bps.bps()).sum()
        };
        self.0.push_back(PerDirection::from_fn(|way| PerLane::from_fn(|lane| rate(way, lane))));
        self.0.drain(..self.0.len().saturating_sub(columns.saturating_sub(LABEL_COLUMNS + 1)));
    }
}

impl fmt::Display for Trend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all =
            self.0.iter().flat_map(|rates| rates.egress.values().chain(rates.ingress.values()));
        let full = all.copied().max().unwrap_or_default().max(1);
        for (way, name) in [(Direction::Egress, "out"), (Direction::Ingress, "in")] {
            for lane in Lane::ALL {
                let bars =
                    self.0.iter().map(|rates| BARS[(rates[way][lane] * 8).div_ceil(full) as usize]);
                writeln!(
                    f,
                    "{:LABEL_COLUMNS$}{}",
                    format!("{lane} {name}"),
                    bars.collect::<String>()
                )?;
            }
        }
        Ok(())
    }
}
