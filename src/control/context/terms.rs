//! What the policies and the hints promise each slice just now, on one link.

use super::slice::SliceSet;
use super::{Context, Job, Situation, Slice, Source};
use crate::control::Time;
use crate::control::floor::MARGIN;
use crate::policy::{Direction, Lane, PerLane, Policy, Rate, RateSpec, Weight};

/// What floors may take of a link in all. The rest keeps collectives and small flows alive.
pub(in crate::control) const MOST_CLAIMED: f64 = 0.92;

/// What tells a term from the others, from one tick to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Policy(usize),
    Checkpoint(u8),
    Fabric(u8),
}

/// A floor or a ceiling, for some slices' bulk together.
#[derive(Clone, Debug)]
pub(super) struct Term {
    pub origin: Origin,
    pub slices: SliceSet,
    pub rate: Rate,
    pub cause: Context,
}

/// What holds for one slice by itself.
#[derive(Clone, Debug, Default)]
pub(super) struct Treatment {
    pub moved: PerLane<Option<Lane>>,
    pub weight: u8,
    pub causes: Vec<Context>,
}

pub(super) struct Terms<'a> {
    pub situation: &'a Situation,
    pub slices: &'a [Slice],
    pub link: Option<Rate>,
}

fn cause_in(policy: &Policy) -> Context {
    Context { policy: policy.name.clone(), ..Context::from(Source::Policy) }
}

fn fits(policy: &Policy, job: Option<&Job>) -> bool {
    let name = job.filter(|job| job.is_roots).map(|job| job.name.as_str());
    policy.fits_job(name, job.and_then(|job| job.uid), job.and_then(Job::phase))
}

impl Terms<'_> {
    pub fn those(&self, wanted: impl Fn(Slice) -> bool) -> SliceSet {
        self.slices.iter().copied().filter(|&slice| wanted(slice)).collect()
    }

    pub fn ceilings(&self) -> Vec<Term> {
        self.of_policies(|policy| policy.ceiling)
    }

    pub fn floors(&self, direction: Direction, now: Time) -> Vec<Term> {
        let mut floors = self.of_policies(|policy| policy.floor);
        if direction == Direction::Egress {
            let jobs = self.situation.jobs();
            floors.extend(jobs.filter_map(|(slot, job)| self.of_checkpoint(slot, job, now)));
        }
        floors
    }

    /// For each of its settings, the first policy that has one wins.
    pub fn treatment(&self, slice: Slice) -> Treatment {
        let mut treatment = Treatment::default();
        let (weight, cause) = self.weight(slice.job);
        treatment.weight = weight;
        treatment.causes.extend(cause);
        for policy in self.situation.layout.policies.iter().filter(|p| self.covers(p, slice)) {
            let to = &mut treatment.moved[policy.from.unwrap_or(Lane::Bulk)];
            if to.is_none() && policy.lane.is_some() {
                *to = policy.lane;
                treatment.causes.push(cause_in(policy));
            }
        }
        // A policy may keep a lane where it is, against later ones.
        treatment.moved = PerLane::from_fn(|lane| treatment.moved[lane].filter(|&to| to != lane));
        treatment
    }

    fn covers(&self, policy: &Policy, slice: Slice) -> bool {
        policy.fits_tier(slice.tier) && fits(policy, self.situation.job(slice.job))
    }

    pub fn weight(&self, slot: u8) -> (u8, Option<Context>) {
        let (job, mut policies) = (self.situation.job(slot), self.situation.layout.policies.iter());
        let given = job.and_then(|job| job.weight).map(|w| (w, Context::from(Source::Hint)));
        let by_policy =
            || policies.find_map(|p| Some((p.weight?, cause_in(p))).filter(|_| fits(p, job)));
        given.or_else(by_policy).map_or((1, None), |(Weight(weight), cause)| (weight, Some(cause)))
    }

    fn of_policies(&self, rate: fn(&Policy) -> Option<RateSpec>) -> Vec<Term> {
        let term = |(index, policy): (usize, &Policy)| {
            Some(Term {
                origin: Origin::Policy(index),
                rate: rate(policy)?.resolve(self.link)?,
                slices: self.those(|slice| self.covers(policy, slice)),
                cause: cause_in(policy),
            })
        };
        self.situation.layout.policies.iter().enumerate().filter_map(term).collect()
    }

    /// A job's word takes no more than its weight's share of the link from the others.
    fn of_checkpoint(&self, slot: u8, job: &Job, now: Time) -> Option<Term> {
        let checkpoint = job.checkpoint?;
        let weight = |slot| f64::from(self.weight(slot).0);
        // Anyone can make up jobs, so those count only against their like.
        let rivals = self.situation.jobs().filter(|(_, other)| other.is_roots || !job.is_roots);
        let share = weight(slot) / rivals.map(|(slot, _)| weight(slot)).sum::<f64>();
        let carriers = f64::from(self.situation.carriers[usize::from(slot)].max(1));
        let wanted = checkpoint.wanted_rate(now)?.scaled(1.0 / carriers);
        let source = if checkpoint.is_urgent { Source::Urgent } else { Source::Deadline };
        Some(Term {
            origin: Origin::Checkpoint(slot),
            slices: self.those(|slice| slice.job == slot),
            rate: wanted.min(self.link?.scaled(MOST_CLAIMED * share)),
            cause: Context::from(source).of_job(Some(job)),
        })
    }
}

impl Term {
    /// What a floor's account is to be given. A deadline corrects itself, and needs no margin.
    pub fn accounted_rate(&self) -> Rate {
        match self.origin {
            Origin::Checkpoint(_) => self.rate.scaled(1.0 / MARGIN),
            _ => self.rate,
        }
    }
}
