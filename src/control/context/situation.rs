//! All that the node has been told and that has not expired.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::telemetry::Report;
use super::terms::Terms;
use super::{Checkpoint, CheckpointState, Job, Slice};
use crate::control::Time;
use crate::policy::{JobScopes, MAX_JOBS, MAX_TIERS, Policy, Rate};

/// What the config and the topology say.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub farthest_tier: u8,
    /// By the tier that each leads to.
    pub uplinks: BTreeMap<u8, Rate>,
    pub policies: Vec<Policy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobChange {
    Started,
    Ended,
    Expired,
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Job { name: String, change: JobChange },
    Checkpoint { job: String, state: CheckpointState, checkpoint: Checkpoint },
}

/// One job's traffic since the last tick, over all devices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub vip_bytes: u64,
    pub written_bytes: u64,
    /// The devices that carry its bulk, and the most that they can give it.
    pub carriers: u32,
    pub reach: Rate,
}

#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub layout: Layout,
    pub(super) jobs: [Option<Job>; MAX_JOBS],
    pub(super) carriers: [u32; MAX_JOBS],
    pub(super) reports: [Option<Report>; MAX_TIERS],
    pub(super) news: Vec<News>,
}

impl Situation {
    /// With their slots.
    pub fn jobs(&self) -> impl Iterator<Item = (u8, &Job)> {
        (0..).zip(&self.jobs).filter_map(|(slot, job)| Some((slot, job.as_ref()?)))
    }

    pub fn job(&self, slot: u8) -> Option<&Job> {
        self.jobs.get(usize::from(slot))?.as_ref()
    }

    /// Root's come first, so that nobody can take their traffic out of one. Then the narrower.
    pub fn scopes(&self) -> JobScopes {
        let mut jobs: Vec<_> =
            self.jobs().filter_map(|(slot, job)| Some((slot, job, job.scope.clone()?))).collect();
        let has_the_node = self.job(0).and_then(|job| job.uid);
        jobs.retain(|(_, job, _)| job.is_roots || job.uid != has_the_node);
        jobs.sort_by_key(|(_, job, scope)| (!job.is_roots, scope.cgroup.is_none()));
        JobScopes(jobs.into_iter().map(|(slot, _, scope)| (slot, scope)).collect())
    }

    /// None while there is nothing to tell apart.
    pub fn slices(&self) -> Vec<Slice> {
        let is_plain = self.layout.farthest_tier == 0
            && self.layout.policies.is_empty()
            && self.jobs().next().is_none()
            && self.reports.iter().all(Option::is_none);
        let slots = (0..MAX_JOBS as u8).filter(|&slot| slot == 0 || self.job(slot).is_some());
        let tiers = |job| (0..=self.layout.farthest_tier).map(move |tier| Slice { job, tier });
        slots.filter(|_| !is_plain).flat_map(tiers).collect()
    }

    pub fn weight_of(&self, slot: u8) -> u8 {
        Terms { situation: self, slices: &[], link: None }.weight(slot).0
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    /// Counts what the jobs have sent, and forgets what has expired.
    pub fn advance(&mut self, now: Time, progress: &[Progress; MAX_JOBS]) {
        self.reports = self.reports.map(|report| report.filter(|report| now < report.expires));
        for (slot, progress) in progress.iter().enumerate() {
            self.carriers[slot] = progress.carriers;
            let Some(job) = &mut self.jobs[slot] else { continue };
            job.told.advance(now, progress.vip_bytes);
            if job.expires <= now {
                self.remove(slot, JobChange::Expired);
                continue;
            }
            let Some(checkpoint) = &mut job.checkpoint else { continue };
            checkpoint.written = checkpoint.written.saturating_add(progress.written_bytes);
            let is_behind = checkpoint.deadline.is_some_and(|deadline| deadline < now)
                || (progress.carriers > 0 && checkpoint.needed_rate(now) > Some(progress.reach));
            if checkpoint.is_written() {
                let state = checkpoint.ending_at(now);
                self.close_checkpoint(slot, state);
            } else if checkpoint.expires <= now {
                self.close_checkpoint(slot, CheckpointState::Abandoned);
            } else if is_behind && !std::mem::replace(&mut checkpoint.is_at_risk, true) {
                let (job, state) = (job.name.clone(), CheckpointState::AtRisk);
                self.news.push(News::Checkpoint { job, state, checkpoint: *checkpoint });
            }
        }
    }

    pub(super) fn add(&mut self, slot: usize, job: Job) {
        self.remove(slot, JobChange::Ended);
        self.news.push(News::Job { name: job.name.clone(), change: JobChange::Started });
        self.jobs[slot] = Some(job);
    }

    pub(super) fn remove(&mut self, slot: usize, change: JobChange) {
        self.close_checkpoint(slot, CheckpointState::Abandoned);
        self.news.extend(self.jobs[slot].take().map(|job| News::Job { name: job.name, change }));
    }

    pub(super) fn close_checkpoint(&mut self, slot: usize, state: CheckpointState) {
        if let Some(job) = &mut self.jobs[slot]
            && let Some(checkpoint) = job.checkpoint.take()
        {
            self.news.push(News::Checkpoint { job: job.name.clone(), state, checkpoint });
        }
    }
}
