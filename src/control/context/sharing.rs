//! Shares out what the bulk lane gets among the slices, within their floors and ceilings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::slice::SliceSet;
use super::terms::{Origin, Term, Treatment};
use super::weights::{Rival, rebalance, split};
use super::{Slice, SliceSample, Source};
use crate::control::floor::{Due, FloorAccount};
use crate::control::{LaneSample, Time, demand::Demand};
use crate::policy::Rate;

/// Long enough for a few round trips in the siding, and under HTB each new rate is a request.
const TURN: Duration = Duration::from_millis(50);
/// A rate is remembered over a step or two.
const RATE_MEMORY: Duration = Duration::from_millis(200);
/// A slice that sends less than this in a turn has only stragglers and ACKs.
const LEAST_BYTES: u64 = 16 * 1024;
/// A checkpoint that goes on during a burst finds its ACKs queued behind the burst's other half.
/// Windows that had to grow into that would leave the link idle meanwhile.
const CLAIMED_WINDOW: Duration = Duration::from_millis(1);
/// Room above a slice's rate, so that it can show that it wants more.
const ROOM_TO_GROW: f64 = 1.5;

#[derive(Debug, Default)]
struct State {
    demand: Demand,
    turn_bytes: u64,
    last_turn_bytes: u64,
    bps: f64,
    factor: Option<f64>,
}

impl State {
    fn is_sending(&self) -> bool {
        self.bps > Rate::of(LEAST_BYTES, TURN).bps() as f64
    }
}

#[derive(Debug, Default)]
pub(super) struct Sharing {
    states: BTreeMap<Slice, State>,
    accounts: BTreeMap<Origin, FloorAccount>,
    turn_began: Time,
}

impl Sharing {
    /// Returns whether a turn has ended.
    pub fn observe(&mut self, now: Time, samples: &[(Slice, SliceSample)]) -> bool {
        let known: SliceSet = samples.iter().map(|&(slice, _)| slice).collect();
        self.states.retain(|&slice, _| known.has(slice));
        for (slice, sample) in samples {
            let state = self.states.entry(*slice).or_default();
            let (sent_bytes, yielded) = (sample.bytes.bulk, sample.yielded);
            let waiting = !sample.queue.is_zero();
            state
                .demand
                .observe(now, &LaneSample { sent_bytes, yielded, waiting, queue: sample.queue });
            state.turn_bytes = state.turn_bytes.saturating_add(sent_bytes);
        }
        let length = now - self.turn_began;
        if length < TURN {
            return false;
        }
        self.turn_began = now;
        for state in self.states.values_mut() {
            state.last_turn_bytes = std::mem::take(&mut state.turn_bytes);
            let bps = Rate::of(state.last_turn_bytes, length).min(Rate::MAX).bps() as f64;
            let weight = length.div_duration_f64(RATE_MEMORY).min(1.0);
            state.bps += if state.is_sending() { weight } else { 1.0 } * (bps - state.bps);
        }
        true
    }

    pub fn has_demand(&self, slice: Slice, now: Time) -> bool {
        self.states.get(&slice).is_some_and(|state| state.demand.exists(now))
    }

    pub fn sending(&self, among: SliceSet) -> impl Iterator<Item = (Slice, f64)> {
        let is_sending =
            move |&(&slice, state): &(&Slice, &State)| among.has(slice) && state.is_sending();
        self.states.iter().filter(is_sending).map(|(&slice, state)| (slice, state.bps))
    }

    pub fn factor(&self, slice: Slice) -> f64 {
        self.states.get(&slice).and_then(|state| state.factor).unwrap_or(1.0)
    }

    /// The floors that the gaps have not paid for. An urgent checkpoint does not wait for those.
    pub fn due_floors<'a>(
        &mut self,
        floors: &'a [Term],
        samples: &[(Slice, SliceSample)],
        (now, elapsed): (Time, Duration),
        usual_window: u64,
    ) -> Vec<(&'a Term, Due)> {
        self.accounts.retain(|origin, _| floors.iter().any(|floor| floor.origin == *origin));
        let settle = |floor: &'a Term| {
            let own = || samples.iter().filter(|(slice, _)| floor.slices.has(*slice));
            let sent = own().fold(0, |sum: u64, (_, sample)| sum.saturating_add(sample.bytes.bulk));
            let any = |holds: fn(&Demand, Time) -> bool| {
                own()
                    .any(|(slice, _)| self.states.get(slice).is_some_and(|s| holds(&s.demand, now)))
            };
            let (exists, restrained) = (any(Demand::exists), any(Demand::is_restrained));
            let account = self.accounts.entry(floor.origin).or_insert_with(FloorAccount::empty);
            let mut due =
                account.settle(floor.accounted_rate(), sent, restrained, elapsed, usual_window);
            if floor.cause.source == Source::Urgent {
                due.rate = if restrained { floor.rate } else { Rate::ZERO };
            }
            if matches!(floor.origin, Origin::Checkpoint(_)) {
                due.least_window = due.least_window.max(due.rate.bytes_in(CLAIMED_WINDOW));
            }
            (exists && due.rate > Rate::ZERO).then_some((floor, due))
        };
        floors.iter().filter_map(settle).collect()
    }

    /// Each slice's part of the tightest ceiling that it is under. One that is not sending is
    /// given what it would get if it began.
    pub fn parts<'a>(
        &self,
        ceilings: &'a [Term],
        treatments: &BTreeMap<Slice, Treatment>,
    ) -> BTreeMap<Slice, (Rate, &'a Term)> {
        let weight = |slice: &Slice| treatments.get(slice).map_or(1.0, |t| f64::from(t.weight));
        let mut tightest_first: Vec<&Term> = ceilings.iter().collect();
        tightest_first.sort_by_key(|ceiling| ceiling.rate);
        let mut parts: BTreeMap<Slice, (Rate, &Term)> = BTreeMap::new();
        for ceiling in tightest_first {
            let (whole, senders) = (ceiling.rate.bps() as f64, self.sending(ceiling.slices));
            let held = |slice| parts.get(&slice).map_or(f64::MAX, |part| part.0.bps() as f64);
            let taker =
                |(slice, bps)| (slice, (weight(&slice), held(slice).min(bps * ROOM_TO_GROW)));
            let (senders, takers): (Vec<Slice>, Vec<_>) = senders.map(taker).unzip();
            let (shares, weights) =
                (split(whole, &takers), senders.iter().map(weight).sum::<f64>());
            for slice in treatments.keys().filter(|&&slice| ceiling.slices.has(slice)) {
                let bps = match senders.binary_search(slice) {
                    Ok(index) => shares[index],
                    Err(_) => whole * weight(slice) / (weights + weight(slice)),
                };
                let part = Rate::from_bps(bps.round() as u64).max(Rate::MIN);
                if parts.get(slice).is_none_or(|&(earlier, _)| part < earlier) {
                    parts.insert(*slice, (part, ceiling));
                }
            }
        }
        parts
    }

    /// Among the slices of one path. A floor that is more than a job's share takes its place.
    pub fn rebalance(
        &mut self,
        path: SliceSet,
        floors: &[Term],
        treatments: &BTreeMap<Slice, Treatment>,
    ) {
        let senders: Vec<(Slice, f64)> = self.sending(path).collect();
        let of_job = |job| senders.iter().filter(move |(slice, _)| slice.job == job);
        let fair = |slice: Slice, bps: f64| {
            let weight = treatments.get(&slice).map_or(1.0, |t| f64::from(t.weight));
            weight * bps / of_job(slice.job).map(|sender| sender.1).sum::<f64>()
        };
        let all_bps: f64 = senders.iter().map(|sender| sender.1).sum();
        let all_weights: f64 = senders.iter().map(|&(slice, bps)| fair(slice, bps)).sum();
        let promised = |slice: Slice| {
            let own = floors.iter().filter(|floor| floor.slices.has(slice));
            let part = |floor: &Term| {
                floor.rate.bps() as f64 / self.sending(floor.slices).count().max(1) as f64
            };
            own.map(part).fold(0.0, f64::max) / all_bps
        };
        let is_promised_more =
            |&(slice, bps): &(Slice, f64)| promised(slice) > fair(slice, bps) / all_weights;
        let (first, rest): (Vec<_>, Vec<_>) = senders.iter().copied().partition(is_promised_more);
        let left = (1.0 - first.iter().map(|&(slice, _)| promised(slice)).sum::<f64>()).max(0.05);
        let rest_weights: f64 = rest.iter().map(|&(slice, bps)| fair(slice, bps)).sum();

        let rival = |sender @ &(slice, bps): &(Slice, f64)| Rival {
            claim: match is_promised_more(sender) {
                true => promised(slice),
                false => left * fair(slice, bps) / rest_weights,
            },
            rate: self.states[&slice].last_turn_bytes as f64,
            factor: self.factor(slice),
        };
        let mut rivals: Vec<Rival> = senders.iter().map(rival).collect();
        // A turn that a burst has taken says little of the shares in the gaps.
        if Rate::of(rivals.iter().map(|rival| rival.rate as u64).sum(), TURN).bps() as f64
            > all_bps / 2.0
        {
            rebalance(&mut rivals);
        }
        for (slice, state) in self.states.iter_mut().filter(|(slice, _)| path.has(**slice)) {
            let place = senders.iter().position(|sender| sender.0 == *slice);
            state.factor = place.map(|index| rivals[index].factor);
        }
    }
}
