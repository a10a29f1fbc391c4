//! Turns what the twins showed into a review.

use std::collections::BTreeSet;

use super::passage::{Seen, Subject};
use super::twin::Replay;
use super::{Confirmed, Half, LEAST_GAIN, Model, Proposal, gain, mean, savings};
use crate::policy::Rate;
use crate::trial::Estimate;
use crate::tune::Knob;
use crate::tune::review::{Finding, Mark, Method, ModelError, Plot, Review, Scope, percent};

/// No node that has a twin is made this much worse for the good of the others.
const MOST_HARM: f64 = 0.01;
const LARGE_ERROR: f64 = 0.15;
const LONGER_QUEUE: &str = "The model underrates what a longer queue costs a short all-reduce: check \
    queue_target with `viplane tune --live` before you apply it.";

/// On the held-out passages, in the same order.
struct Figures {
    recorded: Vec<Seen>,
    /// Under the settings that each was recorded with.
    modelled: Vec<Seen>,
}

fn mbit(seen: &Seen) -> f64 {
    seen.bulk.bps() as f64 / 1e6
}

fn mean_of<T>(all: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    mean(&all.iter().map(figure).collect::<Vec<_>>())
}

impl Figures {
    fn of(model: &Model<'_>) -> Self {
        let replays = model.replays(Half::HeldOut, |_, passage| passage.settings.tunables);
        let passages = model.cases.iter().flat_map(|case| &case.held_out);
        Self {
            recorded: passages.map(|passage| passage.seen).collect(),
            modelled: replays.iter().flatten().map(|replay| replay.seen).collect(),
        }
    }

    fn error(&self, model: &Model<'_>) -> ModelError {
        let pairs: Vec<_> = self.modelled.iter().zip(&self.recorded).collect();
        let off = |figure: fn(&Seen) -> f64| {
            mean_of(&pairs, |(modelled, recorded)| {
                (figure(modelled) / figure(recorded) - 1.0).abs()
            })
        };
        let cost = |seen: &Seen| model.options.objective.cost(seen.burst_ms.max(1e-3), mbit(seen));
        let bias = mean_of(&self.modelled, cost) - mean_of(&self.recorded, cost);
        ModelError {
            burst_time: off(|seen| seen.burst_ms),
            bulk_rate: off(mbit),
            objective: 1.0 - (-bias.abs()).exp(),
        }
    }
}

pub(super) fn review(
    model: &Model<'_>,
    history: &[f64],
    found: &Proposal,
    mut confirmed: Confirmed,
) -> Review {
    let mut review = Review::new(Method::Model, model.options.objective.to_string());
    let figures = Figures::of(model);
    let error = figures.error(model);
    review.model_error = Some(error);
    review.notes = notes(model, error);

    match judge(model, &confirmed.proposal, error) {
        Ok(gain) => review.gain = gain,
        Err(doubt) => {
            review.notes.push(doubt);
            confirmed.proposal = Proposal::default();
        }
    }
    let replays = |proposal: &Proposal| {
        model.replays(Half::HeldOut, |subject, _| proposal.over(&subject.tuning)).concat()
    };
    let new = replays(&confirmed.proposal);
    let finding = |knob| {
        let changed = confirmed.proposal.knobs.iter().position(|&other| other == knob);
        let values: BTreeSet<_> = model.subjects.iter().map(|of| knob.value(&of.tuning)).collect();
        Finding {
            scope: Scope::Tuning,
            setting: knob.key().into(),
            old: Vec::from_iter(values).join(", "),
            new: changed.map(|_| knob.value(&confirmed.proposal.values)),
            gain: changed.map(|index| confirmed.gains[index]),
            evidence: match changed {
                Some(_) => format!(
                    "In {} held-out replays with the other changes made, this takes {}.",
                    new.len(),
                    effect(&replays(&confirmed.proposal.without(knob)), &new)
                ),
                None => why_not(knob, found),
            },
        }
    };
    review.findings = Knob::ALL.map(finding).into();
    let (old, new) = (replays(&Proposal::default()), review.gain.map(|_| &new[..]));
    review
        .notes
        .extend(new.map(|new| format!("Together, the changes take {}.", effect(&old, new))));
    let is_raised =
        |of: &Subject| confirmed.proposal.over(&of.tuning).queue_target > of.tuning.queue_target;
    review.notes.extend(model.subjects.iter().any(is_raised).then(|| LONGER_QUEUE.into()));
    review.plots = plots(&figures, &old, new.unwrap_or_default(), history);
    review
}

/// An error says why changes that seemed good are not proposed.
fn judge(
    model: &Model<'_>,
    proposal: &Proposal,
    error: ModelError,
) -> Result<Option<Estimate>, String> {
    if proposal.knobs.is_empty() {
        return Ok(None);
    }
    let [old, new] = [&Proposal::default(), proposal].map(|it| model.costs(it, Half::HeldOut));
    let savings = savings(&old, &new);
    let gain = gain(savings.iter().copied());
    let seeming = format!("The best settings seemed to gain {}", percent(gain));
    if let Some((subject, saving)) = model.by_subject(&savings).find(|node| node.1 < -MOST_HARM) {
        let harm = -100.0 * saving;
        return Err(format!("{seeming}, but cost {} {harm:.1}%: tune it apart.", subject.name));
    }
    if gain.low < LEAST_GAIN || gain.mean < error.objective {
        return Err(format!("{seeming}, which is within the noise or the model's error."));
    }
    Ok(Some(gain))
}

fn effect(without: &[Replay], with: &[Replay]) -> String {
    let [slower, faster] = [without, with].map(|all| mean_of(all, |it| it.allreduce_ms));
    let [less, more] = [without, with].map(|all| mean_of(all, |it| it.seen.bulk.bps() as f64));
    let [less, more] = [less, more].map(|bps| Rate::from_bps(bps as u64));
    format!("the all-reduce from {slower:.2} to {faster:.2} ms, and bulk from {less} to {more}")
}

fn why_not(knob: Knob, found: &Proposal) -> String {
    match knob {
        Knob::SteerWindows => "It is only ever turned on, where that gains.".into(),
        _ if found.knobs.contains(&knob) => {
            let value = knob.value(&found.values).replace('"', "");
            format!("No gain was confirmed. The search ended at {value}.")
        }
        _ => "The model cannot judge it. --live can.".into(),
    }
}

fn notes(model: &Model<'_>, error: ModelError) -> Vec<String> {
    let (twins, all) = (model.cases.len(), model.subjects.len());
    let names: Vec<_> = model.by_subject(&model.old_costs).map(|(of, _)| &*of.name).collect();
    let sample = if names.len() < all {
        format!(". These stand for all {all}, and the rest were not replayed")
    } else {
        String::new()
    };
    let [burst, bulk, objective] =
        [error.burst_time, error.bulk_rate, error.objective].map(|share| share * 100.0);
    let mut notes = vec![
        format!(
            "{} trials with seed {}, on {twins} twins (simulated links and jobs) of {}{sample}.",
            model.options.trials,
            model.options.seed,
            names.join(", ")
        ),
        format!(
            "On held-out passages of the recording the model's error is {burst:.1}% for a burst's time and \
             {bulk:.1}% for bulk's rate. Over all of them it is {objective:.1}% for the objective."
        ),
    ];
    if model.cases.iter().any(|case| case.subject.held_out.len() < twins / names.len()) {
        notes.push(
            "Twins had to share passages, so the intervals may be too narrow: record for longer."
                .into(),
        );
    }
    if error.burst_time.max(error.bulk_rate) > LARGE_ERROR {
        notes.push("That is a poor fit: check any change with `viplane tune --live`.".into());
    }
    notes
}

fn plots(figures: &Figures, old: &[Replay], new: &[Replay], history: &[f64]) -> Vec<Plot> {
    fn numbered<T>(all: &[T], figure: impl FnMut(&T) -> f64) -> Vec<(f64, f64)> {
        (1..).map(f64::from).zip(all.iter().map(figure)).collect()
    }
    let plot = |title: &str, across, up, series: [(&str, Mark, _); 2]| Plot {
        title: title.into(),
        across,
        up,
        series: series.map(|(name, mark, points)| (name.into(), mark, points)).into(),
    };
    let fit = |title, up, figure: fn(&Seen) -> f64| {
        let recorded = ("recorded", Mark::Ring, numbered(&figures.recorded, figure));
        let modelled = ("modelled", Mark::Dot, numbered(&figures.modelled, figure));
        plot(title, "held-out replay", up, [recorded, modelled])
    };
    let change = |title, up, figure: fn(&Replay) -> f64| {
        let old = ("old settings", Mark::Ring, numbered(old, figure));
        plot(
            title,
            "held-out replay",
            up,
            [old, ("new settings", Mark::Dot, numbered(new, figure))],
        )
    };

    let mut least = f64::INFINITY;
    let best = numbered(history, |&cost| {
        least = least.min(cost);
        100.0 * least.exp()
    });
    // The worst trials would flatten the others.
    let trials = numbered(history, |cost| (100.0 * cost.exp()).min(200.0));
    let mut plots = vec![
        fit("The fit: a burst's time", "ms", |seen| seen.burst_ms),
        fit("The fit: bulk's throughput", "Mbit/s", mbit),
        plot(
            "The search: the objective, up to twice the old one",
            "trial",
            "% of the old",
            [("trial", Mark::Dot, trials), ("best so far", Mark::Line, best)],
        ),
    ];
    if !new.is_empty() {
        plots.insert(0, change("The all-reduce's time", "ms", |it| it.allreduce_ms));
        plots.insert(1, change("Bulk's throughput", "Mbit/s", |it| mbit(&it.seen)));
    }
    plots
}
