//! Answers a collector's reports of a switch as DCTCP answers marks: each report of congestion
//! takes up to half off the bulk that goes that way, and each clear one gives a quarter back.

use crate::control::Time;
use crate::policy::Rate;

/// A busy switch always has some queue, and marks now and then.
const HARMLESS_BUFFER: f64 = 0.1;
const HARMLESS_ECN: f64 = 0.01;
const RECOVERY: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Report {
    heard: Time,
    pub expires: Time,
    /// From 0 to 1.
    level: f64,
}

impl Report {
    pub fn new(heard: Time, expires: Time, buffer: Option<f64>, ecn: Option<f64>) -> Self {
        let above = |share: Option<f64>, harmless: f64| {
            share.map_or(0.0, |share| (share - harmless) / (1.0 - harmless))
        };
        let level = above(buffer, HARMLESS_BUFFER).max(above(ecn, HARMLESS_ECN)).max(0.0);
        Self { heard, expires, level }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Brake {
    answered: Option<Time>,
    ceiling: Option<Rate>,
}

impl Brake {
    /// `sending` is the rate of the bulk that goes that way, if there is any.
    pub fn ceiling(
        &mut self,
        report: Option<Report>,
        sending: Option<Rate>,
        floor: Rate,
    ) -> Option<Rate> {
        let Some(report) = report else { return std::mem::take(self).ceiling.and(None) };
        if let Some(sending) = sending
            && self.answered.replace(report.heard) != Some(report.heard)
        {
            let next = if report.level > 0.0 {
                let from = self.ceiling.map_or(sending, |ceiling| ceiling.min(sending));
                Some(from.scaled(1.0 - report.level / 2.0))
            } else {
                // One that bulk stays far below is no longer what holds it.
                let raised = self.ceiling.map(|ceiling| ceiling.scaled(RECOVERY));
                raised.filter(|&raised| raised < sending.scaled(3.0))
            };
            self.ceiling = next.map(|ceiling| ceiling.clamp(floor.max(Rate::MIN), Rate::MAX));
        }
        self.ceiling
    }
}
