//! Times the job's steps from its bursts.
//!
//! A congested link can split a burst in two, so bursts cannot be counted. A step always sends the
//! same bytes, though. Once that size is known, the time for each byte gives the step's time.

use std::time::Duration;

use super::{Burst, Time};

/// After a longer silence, it is another job.
const LONGEST_GAP: Duration = Duration::from_secs(120);
/// A known size outlasts so many steady bursts of a fraction or a multiple of it.
const MOST_SUPPORT: u32 = 16;
const SAME_SIZE: f64 = 0.05;

/// Sums since the start, over whole bursts with the gaps before them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    pub bytes: u64,
    pub time: Duration,
    pub in_bursts: Duration,
    /// What a step sent when the job last kept a steady rhythm.
    pub step_bytes: Option<u64>,
    /// How many more bursts have borne that size out than have spoken against it.
    support: u32,
    last_end: Option<Time>,
}

impl Steps {
    pub(super) fn record(&mut self, burst: &Burst, steady_step_bytes: Option<u64>) {
        let last_end = self.last_end.replace(burst.end);
        if let Some(last_end) = last_end.filter(|&end| burst.start - end < LONGEST_GAP) {
            self.bytes = self.bytes.wrapping_add(burst.bytes);
            self.time += burst.end - last_end;
            self.in_bursts += burst.duration();
        } else {
            self.support = 0;
        }
        if let Some(bytes) = steady_step_bytes {
            self.weigh(bytes);
        }
    }

    /// A few steps in a row that are split alike look like shorter steps, and a pattern of splits
    /// like longer ones. Any other size is another job's, and is believed at once.
    fn weigh(&mut self, bytes: u64) {
        let known = self.step_bytes.unwrap_or(bytes);
        let ratio = known.max(bytes) as f64 / known.min(bytes).max(1) as f64;
        let is_whole = (ratio / ratio.round() - 1.0).abs() < SAME_SIZE;
        (self.step_bytes, self.support) = match ratio.round() {
            1.0 if is_whole => (Some(bytes), MOST_SUPPORT.min(self.support + 1)),
            _ if is_whole && self.support > 0 => (Some(known), self.support - 1),
            _ => (Some(bytes), 0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_split_bursts_is_no_shorter_step_but_a_new_job_is() {
        for (later, count, expected) in [
            (500, 8, 1000),
            (2010, 8, 1000),
            (7, 8, 1000),
            (500, 17, 500),
            (700, 1, 700),
            (1010, 1, 1010),
        ] {
            let (mut steps, mut start) = (Steps::default(), Time::default());
            for bytes in [1000; 40].into_iter().chain(vec![later; count]) {
                start = start + Duration::from_millis(100);
                steps.record(&Burst { start, end: start, bytes }, Some(bytes));
            }
            assert_eq!(steps.step_bytes, Some(expected), "{count} of {later}");
        }
    }
}
