//! Times the job's steps from its bursts.
//!
//! A congested link can split a burst in two, so bursts cannot be counted. A step always sends the
//! same bytes, though. Once that size is known, the time for each byte gives the step's time.

use std::time::Duration;

use super::{Burst, Time};

/// After a longer silence, it is another job.
const LONGEST_GAP: Duration = Duration::from_secs(120);

/// Sums since the start, over whole bursts with the gaps before them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    pub bytes: u64,
    pub time: Duration,
    pub in_bursts: Duration,
    /// What a step sent when the job last kept a steady rhythm.
    pub step_bytes: Option<u64>,
    last_end: Option<Time>,
}

impl Steps {
    pub(super) fn record(&mut self, burst: &Burst, steady_step_bytes: Option<u64>) {
        let last_end = self.last_end.replace(burst.end);
        if let Some(last_end) = last_end.filter(|&end| burst.start - end < LONGEST_GAP) {
            self.bytes = self.bytes.wrapping_add(burst.bytes);
            self.time += burst.end - last_end;
            self.in_bursts += burst.duration();
        }
        self.step_bytes = steady_step_bytes.or(self.step_bytes);
    }
}
