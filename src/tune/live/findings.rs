//! Turns the trials into a review.

use super::search::{Fate, LEAST_BULK_BPS, Tried};
use super::slots::{Halt, Measured};
use super::{Candidate, Limits};
use crate::trial::{Comparison, Effect, Estimate};
use crate::tune::review::{Finding, Mark, Method, Plot, Review, Scope};

pub fn review(all: &[Tried], history: &[Measured], limits: Limits, halt: Option<&Halt>) -> Review {
    let objective = format!(
        "Sought: shorter steps. A change may cost bulk {:.0}% beyond what the faster job takes.",
        limits.most_bulk_loss * 100.0
    );
    let mut review = Review::new(Method::Live, objective);
    review.findings = all.iter().map(finding).collect();
    review.gain = review.changes().filter_map(|change| change.gain).reduce(one_on_top_of_another);
    review.notes = notes(all, history, limits, halt);
    review.plots = vec![
        plot("The job's steps, slot by slot", "ms", history, |slot| slot.step_ms),
        plot("Bulk's throughput", "Mbit/s", history, |slot| slot.slot.bulk.bps() as f64 / 1e6),
    ];
    review
}

fn gain(comparison: &Comparison) -> Estimate {
    let Effect { off, change, .. } = comparison.step_ms;
    let share = |ms: f64| -ms / off.mean;
    Estimate { mean: share(change.mean), low: share(change.high), high: share(change.low) }
}

/// Each was measured in slots of its own, so their errors are independent.
fn one_on_top_of_another(one: Estimate, other: Estimate) -> Estimate {
    let (rest, other_rest) = (1.0 - one.mean, 1.0 - other.mean);
    let margin = ((one.high - one.mean) * other_rest).hypot((other.high - other.mean) * rest);
    let mean = 1.0 - rest * other_rest;
    Estimate { mean, low: mean - margin, high: mean + margin }
}

fn measured(Comparison { pairs, step_ms, bulk_bps, .. }: &Comparison) -> String {
    let [off, on, low, high] =
        [bulk_bps.off.mean, bulk_bps.on.mean, bulk_bps.change.low, bulk_bps.change.high]
            .map(|bps| bps / 1e6);
    format!(
        "In {pairs} fresh pairs of slots, steps went from {:.1} to {:.1} ms, and bulk from {off:.1} \
         to {on:.1} Mbit/s (a change of {low:+.1} to {high:+.1} Mbit/s).",
        step_ms.off.mean, step_ms.on.mean
    )
}

fn in_words(gain: f64) -> String {
    let way = if gain < 0.0 { "longer" } else { "shorter" };
    format!("steps were {:.1}% {way}", gain.abs() * 100.0)
}

fn finding(tried: &Tried) -> Finding {
    let (evidence, gain) = match (&tried.fate, tried.promise()) {
        (Fate::Adopted(comparison), _) => (measured(comparison), Some(gain(comparison))),
        (Fate::Unconfirmed(comparison), _) => {
            (format!("No gain was confirmed. {}", measured(comparison)), Some(gain(comparison)))
        }
        (Fate::Hurt, _) => {
            ("The job fell behind twice, and each trial was ended at once.".into(), None)
        }
        (Fate::Starves { loss, gain }, _) => {
            let (loss, steps) = (loss * 100.0, in_words(*gain));
            (format!("It cost bulk {loss:.0}%, which is over --max-bulk-loss; {steps}."), None)
        }
        (Fate::CutShort, _) => ("The trials ended before it could be confirmed.".into(), None),
        (Fate::Open, None) => ("It was not tried.".into(), None),
        (Fate::Open, Some(gain)) => {
            let (pairs, steps) = (tried.screened.len(), in_words(gain));
            (format!("It was only screened (pairs: {pairs}), and {steps}."), None)
        }
    };
    let Candidate { scope, setting, old, new } = tried.candidate.clone();
    let new = matches!(tried.fate, Fate::Adopted(_)).then_some(new);
    Finding { scope, setting, old, new, gain, evidence: format!("{}: {evidence}", tried.candidate) }
}

fn notes(all: &[Tried], history: &[Measured], limits: Limits, halt: Option<&Halt>) -> Vec<String> {
    let is_untried = |tried: &&Tried| matches!(tried.fate, Fate::Open) && tried.screened.is_empty();
    let mut notes = vec![format!(
        "Values tried: {} of {}. Slots: {}, of {} each.",
        all.len() - all.iter().filter(is_untried).count(),
        all.len(),
        history.len(),
        humantime::format_duration(limits.slot),
    )];
    notes.extend(halt.map(|halt| match halt {
        Halt::Interrupted => "The trials were interrupted.".into(),
        Halt::OutOfTime => "The trials reached the limit of --duration or --trials.".into(),
        Halt::Failed(error) => format!("The trials ended early: {error:#}."),
    }));
    if history.iter().all(|measured| (measured.slot.bulk.bps() as f64) < LEAST_BULK_BPS) {
        notes.push("There was no bulk traffic, so the cost to a checkpoint is not known.".into());
    }
    for tried in all {
        let is_adopted = matches!(tried.fate, Fate::Adopted(_));
        if is_adopted || matches!(tried.fate, Fate::Hurt | Fate::Starves { .. }) {
            notes.push(finding(tried).evidence);
        }
        if is_adopted && tried.candidate.scope == Scope::Other {
            let setting = &tried.candidate.setting;
            notes.push(format!(
                "sysctl.d cannot hold {setting}: --apply sets it, but not for good."
            ));
        }
    }
    notes
}

/// For the changes that won although a slot of theirs was void.
pub fn doubts(all: &[Tried], suspects: &[Candidate]) -> impl Iterator<Item = String> {
    let adopted = all.iter().filter(|tried| matches!(tried.fate, Fate::Adopted(_)));
    adopted.filter(|tried| suspects.contains(&tried.candidate)).map(|tried| {
        format!("{}: The job stalled once under it, and that slot was left out.", tried.candidate)
    })
}

fn plot(title: &str, up: &'static str, history: &[Measured], figure: fn(&Measured) -> f64) -> Plot {
    let series = |name: &str, on_trial: bool| {
        let slots = history.iter().filter(|slot| slot.on_trial == on_trial && slot.step_ms > 0.0);
        (
            name.into(),
            Mark::Dot,
            slots.map(|slot| (slot.ended.as_secs_f64(), figure(slot))).collect(),
        )
    };
    let series = vec![series("the best so far", false), series("a value on trial", true)];
    Plot { title: title.into(), across: "seconds", up, series }
}
