//! Runs the controllers of one direction of one device, in the light of the situation.

use std::collections::BTreeMap;

use super::paths::Paths;
use super::sharing::Sharing;
use super::slice::SliceSet;
use super::telemetry::Brake;
use super::terms::{Origin, Term, Terms, Treatment};
use super::{Context, Detail, Progress, Situation, Slice, SliceDecision, SlicePlan, Source};
use crate::control::floor::Due;
use crate::control::{Announced, Controller, Outcome, Outlook, Reason, Sample, Settings, Time};
use crate::policy::{Direction, MAX_JOBS, MAX_TIERS, Rate};

/// One GSO packet in 100 ms.
const TRICKLE: Rate = Rate::mbit(5);

#[derive(Debug)]
pub struct Directed {
    /// The node's own link first.
    pub paths: Vec<PathOutcome>,
    pub slices: Vec<(Slice, SlicePlan)>,
    /// Of the slices that have traffic.
    pub decisions: Vec<(Slice, SliceDecision)>,
}

#[derive(Debug)]
pub struct PathOutcome {
    /// The nearest tier that lies beyond it.
    pub tier: u8,
    pub outcome: Outcome,
    pub context: Context,
}

#[derive(Debug)]
pub struct Director {
    paths: Paths,
    sharing: Sharing,
    brakes: [Brake; MAX_TIERS],
    last_tick: Option<Time>,
    /// The slot of the job that last sent the most in the vip lane.
    protected: u8,
}

impl Director {
    pub fn new(settings: Settings) -> Self {
        let (paths, sharing) = (Paths::new(settings), Sharing::default());
        Self { paths, sharing, brakes: Default::default(), last_tick: None, protected: 0 }
    }

    pub fn link(&self) -> &Controller {
        self.paths.link()
    }

    pub fn settings_mut(&mut self) -> &mut Settings {
        self.paths.0[0].controller.settings_mut()
    }

    /// Each with the nearest tier beyond it.
    pub fn uplinks(&self) -> impl Iterator<Item = (u8, &Controller)> {
        self.paths.0[1..].iter().map(|path| (path.tier, &path.controller))
    }

    /// The most that bulk could send to a tier, by what the operator has stated.
    pub fn reach(&self, tier: u8) -> Option<Rate> {
        let path = &self.paths.0[self.paths.of(Slice { job: 0, tier })].controller;
        [path.link_rate(), self.link().limits().bulk.ceiling].into_iter().flatten().min()
    }

    /// Adds this device's part, after a step.
    pub fn note_progress(
        &self,
        directed: &Directed,
        detail: &Detail,
        all: &mut [Progress; MAX_JOBS],
    ) {
        let mut reaches = [None; MAX_JOBS];
        for (slice, sample) in &detail.slices {
            let progress = &mut all[usize::from(slice.job)];
            progress.vip_bytes = progress.vip_bytes.saturating_add(sample.bytes.vip);
            progress.written_bytes = progress.written_bytes.saturating_add(sample.written_bytes);
        }
        for (slice, decision) in &directed.decisions {
            if self.sharing.has_demand(*slice, self.last_tick.unwrap_or_default()) {
                let limits = [self.reach(slice.tier), decision.ceiling].into_iter().flatten();
                let best = &mut reaches[usize::from(slice.job)];
                *best = (*best).max(limits.min().or(Some(Rate::MAX)));
            }
        }
        for (progress, reach) in all.iter_mut().zip(reaches) {
            progress.carriers += u32::from(reach.is_some());
            progress.reach = progress.reach.plus(reach.unwrap_or_default());
        }
    }

    pub fn step(&mut self, sample: &Sample, detail: &Detail, situation: &Situation) -> Directed {
        let (now, settings) = (sample.now, *self.link().settings());
        let elapsed = now - self.last_tick.replace(now).unwrap_or(now);
        self.paths.follow(&situation.layout.uplinks, situation.layout.farthest_tier);
        self.paths.note_vip(detail, elapsed);
        let senders = detail.slices.iter().filter(|(_, sample)| sample.bytes.vip > 0);
        let most_vip = senders.max_by_key(|(_, sample)| sample.bytes.vip);
        self.protected = most_vip.map_or(self.protected, |(slice, _)| slice.job);

        let slices: Vec<Slice> = detail.slices.iter().map(|&(slice, _)| slice).collect();
        let terms = Terms { situation, slices: &slices, link: self.link().link_rate() };
        let treatments = slices.iter().map(|&slice| (slice, terms.treatment(slice))).collect();
        let has_turned = self.sharing.observe(now, &detail.slices);
        let ceilings = self.ceilings(&terms);
        let mut floors = terms.floors(settings.direction, now);
        floors.iter_mut().for_each(|floor| floor.rate = self.usable(floor, floor.rate, &ceilings));
        if has_turned {
            for index in 0..self.paths.0.len() {
                let on_path = terms.those(|slice| self.paths.of(slice) == index);
                self.sharing.rebalance(on_path, &floors, &treatments);
            }
        }
        let usual = self.link().least_window();
        let mut due = self.sharing.due_floors(&floors, &detail.slices, (now, elapsed), usual);
        due.iter_mut().for_each(|(floor, due)| due.rate = self.usable(floor, due.rate, &ceilings));

        let mut paths: Vec<PathOutcome> = Vec::new();
        for index in 0..self.paths.0.len() {
            let mut path = self.step_path(index, sample, detail, situation, &due);
            // A flow has its last path's least window, which must serve the earlier floors too.
            let earlier = paths.last().and_then(|path| path.outcome.plan.lanes.bulk.steering);
            if let Some((own, earlier)) =
                path.outcome.plan.lanes.bulk.steering.as_mut().zip(earlier)
            {
                own.least_window = own.least_window.max(earlier.least_window);
            }
            paths.push(path);
        }

        let decisions = self.decide(detail, situation, &floors, &ceilings, &treatments);
        let slices = self.plan_slices(&terms, ceilings, (&floors, &due), &treatments, &paths);
        Directed { paths, slices, decisions }
    }

    fn last_path(&self, floor: &Term) -> usize {
        self.sharing.sending(floor.slices).map(|(slice, _)| self.paths.of(slice)).max().unwrap_or(0)
    }

    /// What is taken from bursts for a floor that its slices cannot use would go to waste.
    fn usable(&self, floor: &Term, rate: Rate, ceilings: &[Term]) -> Rate {
        let senders = || self.sharing.sending(floor.slices).map(|(slice, _)| slice);
        let binds = |ceiling: &&Term| {
            senders().next().is_some() && senders().all(|slice| ceiling.slices.has(slice))
        };
        let nearest = senders().map(|slice| self.paths.of(slice)).min().unwrap_or(0);
        let path = self.paths.0[nearest].controller.link_rate();
        ceilings.iter().filter(binds).map(|ceiling| ceiling.rate).chain(path).fold(rate, Rate::min)
    }

    /// The least that a passing ceiling leaves. A packet's debt at a lower one would outlast it.
    fn least_ceiling(&self) -> Rate {
        self.link().limits().bulk.floor.max(TRICKLE)
    }

    fn step_path(
        &mut self,
        index: usize,
        link: &Sample,
        detail: &Detail,
        situation: &Situation,
        due: &[(&Term, Due)],
    ) -> PathOutcome {
        let claims = || due.iter().filter(|(floor, _)| self.last_path(floor) >= index);
        let announced = situation.jobs().filter_map(|(slot, job)| {
            // Only the job whose bursts these are can know their size.
            let burst = job.announced(link.now)?;
            Some((
                Announced { bytes: if slot == self.protected { burst.bytes } else { 0 }, ..burst },
                job,
            ))
        });
        let announced = announced.min_by_key(|(burst, _)| burst.due);
        let phases: Vec<_> = situation.jobs().map(|(_, job)| job.phase()).collect();
        let outlook = Outlook {
            is_bound_elsewhere: self.paths.is_bound_elsewhere(index),
            announced: announced.map(|(burst, _)| burst),
            steps_are_interrupted: !phases.is_empty()
                && phases.iter().all(|phase| phase.is_some_and(|phase| phase.interrupts_steps())),
            claimed: claims().fold(Rate::ZERO, |sum, (_, due)| sum.plus(due.rate)),
            rdma: if index == 0 { detail.rdma } else { Rate::ZERO },
        };
        let claimant =
            claims().max_by_key(|(_, due)| due.rate).map(|(floor, _)| floor.cause.clone());

        let sample = self.paths.sample(index, link, detail);
        let path = &mut self.paths.0[index];
        let outcome = path.controller.step_with(&sample, &outlook);
        let of_protected = |source| Context::from(source).of_job(situation.job(self.protected));
        let context = match (outcome.decision.reason, claimant, announced) {
            (Reason::Floor, Some(cause), _) => cause,
            (Reason::Floor | Reason::Ceiling, ..) => of_protected(Source::Config),
            (Reason::Forecast, _, Some((_, job))) => Context::from(Source::Hint).of_job(Some(job)),
            (Reason::Gap, ..) if outlook.steps_are_interrupted => of_protected(Source::Hint),
            (Reason::OtherPath, ..) => of_protected(Source::Topology),
            (Reason::Rdma, ..) => Context::from(Source::Rdma),
            _ => of_protected(Source::Traffic),
        };
        let tier = (index > 0).then_some(path.tier);
        PathOutcome { tier: path.tier, outcome, context: Context { tier, ..context } }
    }

    /// Ceilings limit what this node sends.
    fn ceilings(&mut self, terms: &Terms<'_>) -> Vec<Term> {
        if self.link().settings().direction == Direction::Ingress {
            return Vec::new();
        }
        let (mut ceilings, floor) = (terms.ceilings(), self.least_ceiling());
        for ((tier, brake), &report) in (0..).zip(&mut self.brakes).zip(&terms.situation.reports) {
            let sending = self.sharing.sending(beyond(terms, tier)).map(|(_, bps)| bps);
            let sending = sending.reduce(|a, b| a + b).map(|bps| Rate::from_bps(bps as u64));
            let ceiling = brake.ceiling(report, sending, floor);
            ceilings.extend(ceiling.map(|rate| fabric_term(terms, tier, rate, Source::Telemetry)));
        }
        ceilings
    }

    fn plan_slices(
        &self,
        terms: &Terms<'_>,
        mut ceilings: Vec<Term>,
        (floors, due): (&[Term], &[(&Term, Due)]),
        treatments: &BTreeMap<Slice, Treatment>,
        paths: &[PathOutcome],
    ) -> Vec<(Slice, SlicePlan)> {
        let (link, sends) = (self.link(), self.link().settings().direction == Direction::Egress);
        // Stamps keep to a path's rate by themselves.
        if sends && !link.settings().commits_packets {
            let rate = |path: &PathOutcome| {
                Some(fabric_term(terms, path.tier, path.outcome.plan.link_rate?, Source::Topology))
            };
            ceilings.extend(paths[1..].iter().filter_map(rate));
        }
        // What a floor takes from a burst is for those that were promised it.
        let is_taken = |slice: Slice| {
            let outcome = &paths[self.paths.of(slice)].outcome;
            outcome.is_claimed_from_burst && !due.iter().any(|(floor, _)| floor.slices.has(slice))
        };
        if sends && !due.is_empty() {
            let (rate, slices) = (self.least_ceiling(), terms.those(is_taken));
            ceilings.push(Term { slices, ..fabric_term(terms, 0, rate, Source::Config) });
        }

        let parts = self.sharing.parts(&ceilings, treatments);
        let may_be_capped = |slice: Slice| {
            let has_report =
                terms.situation.reports[..=slice.tier.into()].iter().any(Option::is_some);
            parts.contains_key(&slice) || has_report || !floors.is_empty()
        };
        let plan = |(&slice, treatment): (&Slice, &Treatment)| {
            let (path, job) = (self.paths.of(slice), terms.situation.job(slice.job));
            let steering = paths[path].outcome.plan.lanes.bulk.steering;
            let own = due.iter().filter(|(floor, _)| floor.slices.has(slice));
            let least_window = own.map(|(_, due)| due.least_window).max().unwrap_or(0);
            let plan = SlicePlan {
                path,
                lanes: treatment.moved,
                ceiling: parts.get(&slice).map(|&(rate, _)| rate),
                queue_share: (sends && may_be_capped(slice)).then_some(treatment.weight),
                weight: self.sharing.factor(slice),
                least_multiple: least_window / steering.map_or(1, |s| s.least_window.max(1)),
                expects_bulk: job.is_some_and(|job| job.expects_bulk()),
            };
            (slice, plan)
        };
        treatments.iter().map(plan).collect()
    }

    fn decide(
        &self,
        detail: &Detail,
        situation: &Situation,
        floors: &[Term],
        ceilings: &[Term],
        treatments: &BTreeMap<Slice, Treatment>,
    ) -> Vec<(Slice, SliceDecision)> {
        let now = self.last_tick.unwrap_or_default();
        let decide = |slice: Slice| {
            let Treatment { moved, weight, mut causes } = treatments.get(&slice)?.clone();
            let is_own = |term: &&Term| term.slices.has(slice);
            let ceiling = ceilings.iter().filter(is_own).min_by_key(|term| term.rate);
            let floor = floors.iter().filter(is_own).max_by_key(|term| term.rate);
            causes.extend(ceiling.into_iter().chain(floor).map(|term| term.cause.clone()));
            causes.extend(causes.is_empty().then(Context::default));
            causes.dedup();
            let job = situation.job(slice.job);
            let decision = SliceDecision {
                ceiling: ceiling.map(|term| term.rate),
                floor: floor.map(|term| term.rate),
                contexts: causes.into_iter().map(|cause| cause.of_job(job)).collect(),
                weight,
                moved,
            };
            Some((slice, decision))
        };
        let has_traffic = |(slice, sample): &&(Slice, super::SliceSample)| {
            self.sharing.has_demand(*slice, now) || sample.bytes.values().any(|&bytes| bytes > 0)
        };
        detail.slices.iter().filter(has_traffic).filter_map(|&(slice, _)| decide(slice)).collect()
    }
}

fn beyond(terms: &Terms<'_>, tier: u8) -> SliceSet {
    terms.those(|slice| slice.tier >= tier)
}

fn fabric_term(terms: &Terms<'_>, tier: u8, rate: Rate, source: Source) -> Term {
    let cause = Context { tier: Some(tier), ..Context::from(source) };
    Term { origin: Origin::Fabric(tier), slices: beyond(terms, tier), rate, cause }
}
