//! Turns totals into steps. When in doubt it gives less: too much would hold bulk back for nothing.

use std::collections::HashMap;
use std::mem;

/// Ten seconds of a link of 800 Gbit/s, which is the longest that the kernel caches a counter.
const MAX_STEP: u64 = 1_000_000_000_000;

#[derive(Default)]
struct Track {
    total: Option<u64>,
    /// Where the counter stood before it fell, until it moves again.
    fell_from: Option<u64>,
    /// Bytes still to be subtracted.
    debt: u64,
    /// Bytes still to be given, and over how many readings.
    backlog: u64,
    readings_left: u64,
}

/// Each key is asked once in a reading. One that misses a reading starts afresh, so that a gap is
/// never made up for in one step.
#[derive(Default)]
pub struct Odometer {
    earlier: HashMap<String, Track>,
    current: HashMap<String, Track>,
}

impl Odometer {
    pub fn begin_reading(&mut self) {
        self.earlier = mem::take(&mut self.current);
    }

    /// `None` where it cannot be known: at first, and after a reset, a wrap or a failed read.
    pub fn step(&mut self, key: &str, total: Option<u64>) -> Option<u64> {
        let track = self.track(key);
        let (before, now) = mem::replace(&mut track.total, total).zip(total)?;
        if now < before {
            track.fell_from = track.fell_from.max(Some(before));
            return None;
        }
        // A counter that leaps back was misread, not reset.
        let has_leapt = now > before && track.fell_from.take().is_some_and(|high| now >= high);
        Some(now - before).filter(|&step| !has_leapt && step <= MAX_STEP)
    }

    /// Two counters see a packet at different times, so what `part` is ahead by is taken from the
    /// next reading. It is owed no longer, or an error in `part` would add up.
    pub fn subtract(&mut self, key: &str, whole: u64, part: u64) -> u64 {
        let track = self.track(key);
        let owed = track.debt + part;
        track.debt = owed.saturating_sub(whole).min(part);
        whole.saturating_sub(owed)
    }

    /// Evens out a counter that moves only once in so many readings.
    pub fn spread(&mut self, key: &str, bytes: u64, readings: u64) -> u64 {
        let track = self.track(key);
        if bytes > 0 {
            track.backlog += bytes;
            track.readings_left = readings;
        }
        let share = track.backlog / track.readings_left.max(1);
        track.backlog -= share;
        track.readings_left = track.readings_left.saturating_sub(1);
        share
    }

    fn track(&mut self, key: &str) -> &mut Track {
        self.current
            .entry(key.into())
            .or_insert_with(|| self.earlier.remove(key).unwrap_or_default())
    }
}
