//! Learns a job's rhythm from its bursts.
//!
//! A step may hold several bursts, so the history is first searched for its period: the lag at
//! which bursts best repeat, in size and in the gap before them. The next burst is then expected
//! to be like its *precedents*, the ones a whole number of periods back. Only quantiles of those
//! are used, so a pause for evaluation is an outlier and a change of pace takes a few steps.
//!
//! Clearing the link ahead of a burst is a bet. Too early, and the link idles; too late, and the
//! job waits for what was already committed. Each precedent's gap is tried as the moment to clear,
//! against all the others, and the cheapest wins, unless not clearing at all is cheaper. So the
//! controller falls back to reacting by itself when the gaps are erratic or little is committed.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Burst, Time, Window};

const MAX_PERIOD: usize = 24;
const MAX_PRECEDENTS: usize = 12;
const MIN_PRECEDENTS_TO_CLEAR: usize = 4;
const HISTORY: usize = MAX_PERIOD * 6;
const MAX_WINDOWS: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Beat {
    gap: Duration,
    duration: Duration,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub start: Time,
    pub duration: Duration,
    /// On the low side: holding the other lanes too long wastes the link, too briefly costs little.
    pub bytes: u64,
    /// The share of the precedents that were close to this forecast, from 0 to 1.
    pub confidence: f64,
}

/// What is known of one position in the period.
#[derive(Debug)]
struct Precedents {
    gaps: Vec<Duration>,
    duration: Duration,
    bytes: u64,
    confidence: f64,
}

#[derive(Debug, Default)]
pub struct Rhythm {
    beats: VecDeque<Beat>,
    last_end: Option<Time>,
    /// For the next bursts, in order. One more than the windows, for the burst in progress.
    upcoming: Vec<Precedents>,
    steady_step_bytes: Option<u64>,
}

impl Rhythm {
    pub fn record(&mut self, burst: &Burst) {
        let Some(last_end) = self.last_end.replace(burst.end) else { return };
        if self.beats.len() == HISTORY {
            self.beats.pop_front();
        }
        let (gap, duration) = (burst.start - last_end, burst.duration());
        self.beats.push_back(Beat { gap, duration, bytes: burst.bytes });

        let period = self.period();
        self.upcoming = (0..=MAX_WINDOWS).map(|n| self.precedents(period, n % period)).collect();

        let step = |back: usize| {
            self.beats
                .iter()
                .rev()
                .skip(back * period)
                .take(period)
                .map(|beat| beat.bytes as f64)
                .sum()
        };
        let steps: [f64; 3] = [0, 1, 2].map(step);
        let is_steady = steps.iter().all(|&bytes| difference(bytes, steps[1]) < 0.05);
        self.steady_step_bytes =
            is_steady.then(|| steps.into_iter().fold(f64::MAX, f64::min) as u64);
    }

    /// What a whole step sends, if the last three sent about the same.
    pub fn steady_step_bytes(&self) -> Option<u64> {
        self.steady_step_bytes
    }

    /// The burst after the last finished one.
    pub fn next(&self) -> Option<Forecast> {
        let next = self.upcoming.first()?;
        Some(Forecast {
            start: self.last_end? + quantile(&next.gaps, 0.5),
            duration: next.duration,
            bytes: next.bytes,
            confidence: next.confidence,
        })
    }

    /// `committed` is how long the other lanes go on after they are told to stop.
    pub fn windows(&self, live: Option<Burst>, committed: Duration, idle_cost: f64) -> Vec<Window> {
        let mut upcoming = self.upcoming.iter();
        let mut from = self.last_end.unwrap_or_default();
        if let Some(live) = live {
            let Some(expected) = upcoming.next() else { return Vec::new() };
            from = live.end.max(live.start + expected.duration);
        }

        let mut windows = Vec::new();
        for next in upcoming.take(MAX_WINDOWS) {
            if let Some(clear_after) = next.best_time_to_clear(committed, idle_cost) {
                let start = from + clear_after;
                windows.push(Window { start, end: start + next.duration });
            }
            from = from + quantile(&next.gaps, 0.5) + next.duration;
        }
        windows
    }

    fn period(&self) -> usize {
        let mut best = (1, self.mismatch(1));
        for period in 2..=MAX_PERIOD.min(self.beats.len() / 3) {
            // Every multiple of the period fits as well as it does, so a longer one must be clearly better.
            let mismatch = self.mismatch(period);
            if mismatch + 0.05 < best.1 * 0.7 {
                best = (period, mismatch);
            }
        }
        best.0
    }

    /// How unlike the recent bursts are to those `lag` earlier, from 0 to 2.
    fn mismatch(&self, lag: usize) -> f64 {
        let recent = || self.beats.iter().rev();
        let pairs = recent().zip(recent().skip(lag)).take(2 * MAX_PERIOD);
        let count = pairs.len().max(1) as f64;
        let unlike = |(a, b): (&Beat, &Beat)| {
            difference(a.gap.as_secs_f64(), b.gap.as_secs_f64())
                + difference(a.bytes as f64, b.bytes as f64)
        };
        pairs.map(unlike).sum::<f64>() / count
    }

    fn precedents(&self, period: usize, ahead: usize) -> Precedents {
        let earlier = self.beats.iter().rev().skip(period - 1 - ahead).step_by(period);
        let beats: Vec<&Beat> = earlier.take(MAX_PRECEDENTS).collect();
        let gaps = sorted(beats.iter().map(|beat| beat.gap));
        let bytes = quantile(&sorted(beats.iter().map(|beat| beat.bytes)), 0.3);
        let gap = quantile(&gaps, 0.5).as_secs_f64();
        let close = beats.iter().filter(|beat| {
            difference(beat.gap.as_secs_f64(), gap) < 0.1
                && difference(beat.bytes as f64, bytes as f64) < 0.2
        });
        Precedents {
            confidence: close.count() as f64 / beats.len().max(MIN_PRECEDENTS_TO_CLEAR) as f64,
            duration: quantile(&sorted(beats.iter().map(|beat| beat.duration)), 0.3),
            gaps,
            bytes,
        }
    }
}

impl Precedents {
    fn best_time_to_clear(&self, committed: Duration, idle_cost: f64) -> Option<Duration> {
        let cost_of = |clear: Duration| {
            let cost = |&gap: &Duration| match gap.checked_sub(clear) {
                Some(idle) if idle < self.duration => idle.mul_f64(idle_cost),
                // The window has passed unused, and the burst meets a busy link after all.
                Some(_) => self.duration.mul_f64(idle_cost) + committed,
                None => committed.min(clear - gap),
            };
            self.gaps.iter().map(cost).sum::<Duration>() / self.gaps.len() as u32
        };
        let (cost, clear) = self.gaps.iter().map(|&clear| (cost_of(clear), clear)).min()?;
        // The winner always fits its own precedent, so a small gain is only luck.
        (self.gaps.len() >= MIN_PRECEDENTS_TO_CLEAR && cost < committed * 3 / 4).then_some(clear)
    }
}

/// Relative to the larger, so from 0 to 1.
fn difference(a: f64, b: f64) -> f64 {
    (a - b).abs() / a.max(b).max(f64::MIN_POSITIVE)
}

fn sorted<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<T> = values.collect();
    values.sort();
    values
}

fn quantile<T: Copy>(sorted: &[T], share: f64) -> T {
    sorted[((sorted.len() - 1) as f64 * share) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Bursts of (gap in ms, megabytes), at 8 ms a megabyte.
    fn heard(beats: impl IntoIterator<Item = (u32, u32)>) -> (Rhythm, Time) {
        let (mut rhythm, mut end) = (Rhythm::default(), Time::default());
        for (gap, megabytes) in beats {
            let start = end + MS * gap;
            end = start + MS * 8 * megabytes;
            rhythm.record(&Burst { start, end, bytes: u64::from(megabytes) * 1_000_000 });
        }
        (rhythm, end)
    }

    #[test]
    fn each_bucket_of_a_step_has_its_own_forecast() {
        let step = [(90, 1), (10, 4), (10, 4), (20, 2)];
        for position in 0..step.len() {
            let (rhythm, end) = heard(step.into_iter().cycle().take(40 + position));
            let (gap, megabytes) = step[position];
            let next = rhythm.next().unwrap();
            assert_eq!(
                (next.start - end, next.bytes),
                (MS * gap, u64::from(megabytes) * 1_000_000)
            );
            assert_eq!(next.confidence, 1.0);
        }
    }

    #[test]
    fn a_pause_is_ignored_and_a_new_pace_is_learnt() {
        let steady = || std::iter::repeat_n((80, 5), 20);
        let (rhythm, end) = heard(steady().chain([(5000, 5)]));
        assert_eq!(rhythm.next().unwrap().start - end, MS * 80);

        let (rhythm, end) = heard(steady().chain([(200, 5); 7]));
        assert_eq!(rhythm.next().unwrap().start - end, MS * 200);
    }

    #[test]
    fn the_link_is_cleared_only_when_that_pays() {
        let mut random = fastrand::Rng::with_seed(1);
        let (erratic, end) = heard((0..60).map(|_| (random.u32(56..=104), 5)));
        assert!(erratic.next().unwrap().confidence < 0.7);
        assert_eq!(erratic.windows(None, MS / 2, 0.3), []);
        assert!(erratic.windows(None, MS * 20, 0.3)[0].start - end < MS * 80);

        let (steady, end) = heard([(80, 5); 20]);
        let windows = steady.windows(None, MS / 2, 0.3);
        assert_eq!(windows[0], Window { start: end + MS * 80, end: end + MS * 120 });
        assert_eq!(windows[3].start, end + MS * 440);
    }
}
