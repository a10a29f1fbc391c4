//! The trials beside a noisy, drifting job on a virtual clock.

use super::*;
use crate::policy::Rate;
use crate::trial::Slot;

const STEP_MS: f64 = 200.0;
const STEP_BYTES: u64 = 1_000_000;
const LIMITS: Limits = Limits {
    slot: Duration::from_secs(5),
    duration: Duration::from_secs(1200),
    pairs: usize::MAX,
    most_harm: 0.2,
    most_bulk_loss: 0.1,
};

/// What a setting does: its factors on the step's time and on bulk's rate.
type Truth = (&'static str, f64, f64);

#[derive(Clone, Copy, Default)]
struct Totals {
    at_ms: f64,
    steps: u64,
    steps_ms: f64,
    bulk_bytes: f64,
}

struct Job {
    truths: Vec<Truth>,
    random: fastrand::Rng,
    in_force: Vec<String>,
    totals: Totals,
    /// Of the step that is under way, in milliseconds at the usual pace.
    work_left: f64,
    /// A slow wander of the whole job's speed.
    mood: f64,
    stands_still: fn(f64) -> bool,
    /// The changes in force at each switch, and when.
    switches: Vec<(f64, Vec<String>)>,
}

impl Job {
    fn new(seed: u64, truths: &[Truth]) -> Self {
        Self {
            truths: truths.into(),
            random: fastrand::Rng::with_seed(!seed),
            in_force: Vec::new(),
            totals: Totals::default(),
            work_left: STEP_MS,
            mood: 0.0,
            stands_still: |_| false,
            switches: Vec::new(),
        }
    }

    fn factors(&self) -> (f64, f64) {
        let in_force =
            self.truths.iter().filter(|(name, ..)| self.in_force.contains(&name.to_string()));
        in_force.fold((1.0, 1.0), |(step, bulk), truth| (step * truth.1, bulk * truth.2))
    }

    fn time_under_ms(&self, setting: &str) -> f64 {
        let spans =
            self.switches.windows(2).filter(|pair| pair[0].1.iter().any(|one| one == setting));
        spans.map(|pair| pair[1].0 - pair[0].0).sum()
    }

    /// Its own settings, among idle ones up to `count`.
    fn tune(&mut self, count: usize, limits: Limits, seed: u64) -> Result<Outcome> {
        let named = self.truths.iter().map(|truth| truth.0.to_string());
        let names = named.chain((0..).map(|number| format!("idle_{number}"))).take(count);
        let candidate =
            |setting| Candidate { scope: Scope::Tuning, setting, old: "0".into(), new: "1".into() };
        let candidates = names.map(candidate).collect();
        try_on(self, candidates, limits, seed, &mut |_| true)
    }
}

impl Node for Job {
    type Reading = Totals;

    fn set(&mut self, changes: &[Candidate]) -> Result<()> {
        self.in_force = changes.iter().map(|change| change.setting.clone()).collect();
        self.switches.push((self.totals.at_ms, self.in_force.clone()));
        Ok(())
    }

    fn read_after(&mut self, wait: Duration) -> Result<Totals> {
        let ((slowness, bulk), ms) = (self.factors(), wait.as_millis() as f64);
        self.totals.bulk_bytes += ms * 1e4 * bulk * (0.5 + self.random.f64());
        self.totals.at_ms += ms;
        if !(self.stands_still)(self.totals.at_ms) {
            self.work_left -= ms / slowness;
        }
        while self.work_left <= 0.0 {
            self.totals.steps += 1;
            self.totals.steps_ms = self.totals.at_ms + self.work_left * slowness;
            self.mood = 0.995 * self.mood + 0.008 * (self.random.f64() - 0.5);
            let straggler = if self.random.f64() < 0.02 { 0.5 } else { 0.0 };
            self.work_left += STEP_MS * (0.85 + 0.3 * self.random.f64() + straggler + self.mood);
        }
        Ok(self.totals)
    }

    fn between(earlier: &Totals, later: &Totals) -> Slot {
        let span = Duration::from_millis((later.at_ms - earlier.at_ms) as u64);
        Slot {
            job_bytes: (later.steps - earlier.steps) * STEP_BYTES,
            job_ms: later.steps_ms - earlier.steps_ms,
            step_bytes: Some(STEP_BYTES),
            bulk: Rate::of((later.bulk_bytes - earlier.bulk_bytes) as u64, span),
        }
    }

    fn elapsed(&self) -> Duration {
        Duration::from_millis(self.totals.at_ms as u64)
    }
}

fn changed(review: &Review) -> Vec<&str> {
    review.changes().map(|change| change.setting.as_str()).collect()
}

#[test]
fn the_best_of_twenty_idle_settings_is_hardly_ever_called_a_gain() {
    let has_gain = |&seed: &u64| {
        let review = Job::new(seed, &[]).tune(20, LIMITS, seed).unwrap().review;
        assert_eq!(review.gain.is_some(), !changed(&review).is_empty());
        review.gain.is_some()
    };
    // One in forty is thirty. Believing the screening would give nearly all.
    let false_gains = (0..1200).filter(has_gain).count();
    assert!(false_gains <= 45, "{false_gains}");
}

#[test]
fn real_gains_are_found_among_idle_settings_and_their_interval_holds_the_truth() {
    let truths = [("large", 0.88, 1.0), ("small", 0.92, 1.0), ("bad", 1.1, 1.0)];
    let (mut found, mut covered) = (0, 0);
    for seed in 0..100 {
        let review = Job::new(seed, &truths).tune(20, LIMITS, seed).unwrap().review;
        assert!(
            changed(&review).contains(&"large") && !changed(&review).contains(&"bad"),
            "{review}"
        );
        if changed(&review) == ["large", "small"] {
            let gain = review.gain.unwrap();
            found += 1;
            covered += usize::from((gain.low..gain.high).contains(&(1.0 - 0.88 * 0.92)));
        }
    }
    assert!(found >= 90 && covered * 10 >= found * 9, "{found} found, {covered} covered");
}

#[test]
fn a_change_that_hurts_is_left_at_once_and_dropped_the_second_time() {
    let limits =
        Limits { slot: Duration::from_secs(60), duration: Duration::from_secs(7200), ..LIMITS };
    for seed in 0..20 {
        let mut job = Job::new(seed, &[("stall", 1e6, 1.0), ("slow", 1.6, 1.0)]);
        let review = job.tune(6, limits, seed).unwrap().review;
        let [stall, slow] = ["stall", "slow"].map(|setting| job.time_under_ms(setting));
        assert!(
            (100.0..=2000.0).contains(&stall) && (100.0..10_000.0).contains(&slow),
            "{stall} {slow}"
        );
        let blamed = review.findings.iter().filter(|one| one.evidence.contains("fell behind"));
        assert_eq!(blamed.map(|one| &one.setting).collect::<Vec<_>>(), ["stall", "slow"]);
    }
}

#[test]
fn a_gain_that_starves_bulk_is_refused_aloud_and_the_next_best_is_taken() {
    let truths = [("greedy", 0.7, 0.5), ("fair", 0.85, 0.98)];
    for (count, seed) in (0..20).map(|seed| (2 + seed as usize % 10, seed)) {
        let review = Job::new(seed, &truths).tune(count, LIMITS, seed).unwrap().review;
        assert_eq!(changed(&review)[0], "fair");
        let refusal = review.notes.iter().find(|it| it.starts_with("greedy = 1: It cost bulk"));
        assert!(refusal.unwrap().ends_with("% shorter."));
    }
    // The job takes 17 Mbit/s more, and bulk gets 16 of its 80 less.
    let rightful = Job::new(1, &[("rightful", 0.7, 0.8)]).tune(1, LIMITS, 1).unwrap().review;
    assert_eq!(changed(&rightful), ["rightful"]);
    let allowed = Limits { most_bulk_loss: 0.6, ..LIMITS };
    assert_eq!(
        changed(&Job::new(1, &truths).tune(2, allowed, 1).unwrap().review),
        ["greedy", "fair"]
    );
}

#[test]
fn the_limits_hold_however_many_candidates_there_are_and_a_seed_repeats() {
    for seconds in [75, 110, 300] {
        let mut job = Job::new(1, &[("stall", 1e6, 1.0), ("good", 0.8, 1.0)]);
        let duration = Duration::from_secs(seconds);
        let review = job.tune(50, Limits { duration, ..LIMITS }, 1).unwrap().review;
        assert!(job.elapsed() <= duration);
        assert!(review.findings.iter().any(|one| one.evidence.contains("fresh pairs")), "{review}");
    }
    let switches = |seed| {
        let mut job = Job::new(1, &[]);
        job.tune(50, Limits { pairs: 9, ..LIMITS }, seed).unwrap();
        job.switches
    };
    assert!(
        (6..=9).contains(&switches(1).iter().filter(|(_, changes)| !changes.is_empty()).count())
    );
    assert!(switches(1) == switches(1) && switches(1) != switches(2));
}

#[test]
fn a_jobs_own_stalls_neither_blame_a_change_nor_hide_its_gain_or_its_harm() {
    let stalls: [fn(f64) -> bool; 3] = [
        |ms| (21_000.0..40_000.0).contains(&ms),
        |ms| (31_000.0..33_000.0).contains(&ms),
        |ms| ms % 2000.0 >= 1100.0,
    ];
    let limits = Limits { slot: Duration::from_secs(10), ..LIMITS };
    for (kind, seed) in (0..60).map(|seed| (seed as usize % 3, seed)) {
        let truths = [("good", 0.8, 1.0), ("stall", 1e6, 1.0)];
        let mut job = Job { stands_still: stalls[kind], ..Job::new(seed, &truths) };
        let review = job.tune(2, limits, seed).unwrap().review;
        assert_eq!(changed(&review), ["good"], "{kind} {seed}: {review}");
        assert!(job.time_under_ms("stall") < 6000.0, "{kind} {seed}");
    }
}

#[test]
fn a_job_that_ends_keeps_what_was_confirmed() {
    let truths = [("good", 0.7, 1.0), ("next", 0.9, 1.0)];
    let mut job = Job { stands_still: |ms| ms > 240_000.0, ..Job::new(1, &truths) };
    let Outcome { review, halt } = job.tune(2, LIMITS, 1).unwrap();
    assert_eq!(changed(&review), ["good"]);
    assert!(matches!(halt, Some(Halt::Failed(error)) if error.to_string().contains("stopped")));
}

#[test]
fn nothing_is_tried_without_a_job_or_with_too_short_a_slot() {
    let absent = Job { stands_still: |_| true, ..Job::new(1, &[]) };
    let short = Limits { slot: Duration::from_millis(600), ..LIMITS };
    for (mut job, limits, expected) in
        [(absent, LIMITS, "no job took a step in 5s"), (Job::new(1, &[]), short, "give --slot")]
    {
        let error = job.tune(3, limits, 1).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(job.switches.iter().all(|(_, changes)| changes.is_empty()));
    }
}
