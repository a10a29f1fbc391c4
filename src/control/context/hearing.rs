//! Who may say what, and what a hint changes in the situation.

use std::time::Duration;

use super::job::Told;
use super::telemetry::Report;
use super::{Checkpoint, CheckpointState, Job, JobChange, News, Situation};
use crate::control::Time;
use crate::policy::{Hint, JobScope, MAX_JOBS, Phase, Rate, Size, Span};

/// A job that nobody started outlasts its last hint by this much, since each start is a search
/// for its flows.
const IMPLIED_LIFETIME: Duration = Duration::from_secs(600);
const MAX_JOBS_OF_A_USER: usize = 4;
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Speaker {
    pub uid: u32,
    pub is_root: bool,
}

#[derive(Clone, Debug)]
pub struct Said {
    pub speaker: Speaker,
    pub job: Option<String>,
    pub hint: Hint,
    /// Its lifetime, and the times in it, count from here.
    pub at: Time,
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Malformed(String),
    Forbidden(String),
    Impossible(String),
}

impl Situation {
    /// Returns the job's name. `reach` is the most that a checkpoint could get. A refusal changes
    /// nothing.
    pub fn hear(
        &mut self,
        said: &Said,
        now: Time,
        reach: Option<Rate>,
    ) -> Result<Option<String>, Refusal> {
        said.hint.check().map_err(Refusal::Malformed)?;
        let expires = said.at + said.lifetime.unwrap_or(said.hint.usual_lifetime());
        if expires <= now {
            return Err(Refusal::Malformed("the hint has expired".into()));
        }
        if let Hint::Congestion { tier, buffer, ecn } = said.hint {
            require_root(said.speaker, "report congestion")?;
            if tier > self.layout.farthest_tier {
                let farthest = self.layout.farthest_tier;
                let problem = format!("no peer is in tier {tier}: the farthest is {farthest}");
                return Err(Refusal::Malformed(problem));
            }
            self.reports[usize::from(tier)] = Some(Report::new(now, expires, buffer, ecn));
            return Ok(None);
        }

        let name = self.name_in(said)?;
        let known = self.slot_for(&name, said)?;
        let checkpoint = checkpoint_in(said, expires);
        checkpoint.map_or(Ok(()), |wanted| self.check_deadline(&name, wanted, now, reach))?;
        match (&said.hint, known) {
            (Hint::End {} | Hint::Done {}, None) => {}
            (Hint::End {}, Some(slot)) => self.remove(slot, JobChange::Ended),
            (Hint::Start { .. }, _) => self.start(job_in(said, &name, expires)?, known)?,
            (_, Some(slot)) => self.tell(slot, said, now, expires),
            (_, None) => {
                let job = job_in(said, &name, expires)?;
                let slot = self.free_slot(&job)?;
                self.add(slot, job);
                self.tell(slot, said, now, expires);
            }
        }
        Ok(Some(name))
    }

    /// With none given, it is the speaker's one job, if there is just one.
    fn name_in(&self, said: &Said) -> Result<String, Refusal> {
        let Speaker { uid, is_root } = said.speaker;
        let is_own = |job: &&Job| job.uid == Some(uid) || (is_root && job.scope.is_none());
        let own: Vec<&Job> = self.jobs.iter().flatten().filter(is_own).collect();
        match (&said.job, &own[..]) {
            (Some(name), _) if name.is_empty() || name.len() > MAX_NAME_BYTES => {
                Err(Refusal::Malformed(format!("a job's name has 1 to {MAX_NAME_BYTES} bytes")))
            }
            (Some(name), _) => Ok(name.clone()),
            (None, [job]) if !matches!(said.hint, Hint::Start { .. }) => Ok(job.name.clone()),
            (None, _) => Ok(format!("user-{uid}")),
        }
    }

    fn slot_for(&self, name: &str, said: &Said) -> Result<Option<usize>, Refusal> {
        let Some((slot, job)) = self.jobs().find(|(_, job)| job.name == name) else {
            return Ok(None);
        };
        if job.uid != Some(said.speaker.uid) {
            require_root(
                said.speaker,
                &format!("speak for {name:?}, which is another user's job"),
            )?;
        }
        if job.is_roots && matches!(said.hint, Hint::Start { .. } | Hint::End {}) {
            require_root(said.speaker, &format!("start or end {name:?}, since root started it"))?;
        }
        Ok(Some(slot.into()))
    }

    fn check_deadline(
        &mut self,
        job: &str,
        checkpoint: Checkpoint,
        now: Time,
        reach: Option<Rate>,
    ) -> Result<(), Refusal> {
        let Some((needed, reach)) = checkpoint.needed_rate(now).zip(reach) else { return Ok(()) };
        if needed <= reach {
            return Ok(());
        }
        let state = CheckpointState::Infeasible;
        self.news.push(News::Checkpoint { job: job.into(), state, checkpoint });
        let least = checkpoint.least_time(reach).as_secs_f64();
        Err(Refusal::Impossible(format!(
            "the deadline is infeasible: it needs {needed}, and bulk can have at most {reach}, \
             at which it takes {least:.1} s"
        )))
    }

    /// Saying it again only renews it.
    fn start(&mut self, job: Job, known: Option<usize>) -> Result<(), Refusal> {
        if let Some(old) = known.and_then(|slot| self.jobs[slot].as_mut())
            && (old.uid, &old.scope) == (job.uid, &job.scope)
        {
            *old = Job { checkpoint: old.checkpoint, told: old.told.clone(), ..job };
            return Ok(());
        }
        let slot = self.free_slot(&job)?;
        known.into_iter().for_each(|slot| self.remove(slot, JobChange::Ended));
        self.add(slot, job);
        Ok(())
    }

    /// A job that root starts takes the place of one that root did not, if it must. It also takes
    /// the whole node from any other, whose end may never have been told.
    fn free_slot(&self, new: &Job) -> Result<usize, Refusal> {
        let others = || self.jobs.iter().flatten().filter(|job| job.name != new.name);
        let has_many = others().filter(|job| job.uid == new.uid).count() >= MAX_JOBS_OF_A_USER;
        if has_many && !new.is_roots {
            let problem = format!("a user may have {MAX_JOBS_OF_A_USER} jobs: end one");
            return Err(Refusal::Impossible(problem));
        }
        let slots = if new.scope.is_none() { 0..1 } else { 1..MAX_JOBS };
        let first = |is_free: &dyn Fn(&Job) -> bool| {
            slots.clone().find(|&slot| self.jobs[slot].as_ref().is_none_or(is_free))
        };
        let is_firm = |job: &Job| job.is_roots && job.was_started;
        let slot = first(&|job| job.name == new.name);
        slot.or_else(|| first(&|job| is_firm(new) && (job.scope.is_none() || !is_firm(job)))).ok_or_else(|| {
            Refusal::Impossible(match &self.jobs[0] {
                Some(job) if new.scope.is_none() => format!(
                    "the job {:?} has the whole node: end it, or start this one with a user or a cgroup",
                    job.name
                ),
                _ => format!("the node has {} jobs already: end one", MAX_JOBS - 1),
            })
        })
    }

    fn tell(&mut self, slot: usize, said: &Said, now: Time, expires: Time) {
        let new = checkpoint_in(said, expires);
        match (&said.hint, self.jobs[slot].as_ref().and_then(|job| job.checkpoint)) {
            (Hint::Done {}, Some(old)) => self.close_checkpoint(slot, old.ending_at(now)),
            _ if new.is_some() => self.close_checkpoint(slot, CheckpointState::Abandoned),
            _ => {}
        }
        let Some(job) = &mut self.jobs[slot] else { return };
        if !job.was_started {
            job.expires = job.expires.max(expires).max(now + IMPLIED_LIFETIME);
        }
        match said.hint {
            Hint::Phase { phase } => {
                let begins_burst = phase == Phase::Collective && job.phase() != Some(phase);
                if begins_burst && !job.told.awaits_burst() {
                    job.told.expect_burst(now, said.at, 0, expires);
                }
                job.told.phase = Some((phase, expires));
            }
            Hint::Burst { bytes, due_in } => {
                job.told.expect_burst(now, said.at + due_in.0, bytes.0, expires);
            }
            _ => {}
        }
        if let Some(checkpoint) = new {
            job.checkpoint = new;
            let (job, state) = (job.name.clone(), CheckpointState::Accepted);
            self.news.push(News::Checkpoint { job, state, checkpoint });
        }
    }
}

fn require_root(speaker: Speaker, what: &str) -> Result<(), Refusal> {
    if speaker.is_root { Ok(()) } else { Err(Refusal::Forbidden(format!("only root may {what}"))) }
}

/// The job that a hint starts or implies.
fn job_in(said: &Said, name: &str, expires: Time) -> Result<Job, Refusal> {
    let (speaker, was_started) = (said.speaker, matches!(said.hint, Hint::Start { .. }));
    let (uid, cgroup, whole_node, weight) = match said.hint.clone() {
        Hint::Start { user, cgroup, whole_node, weight } => {
            (user.map(|user| user.uid()), cgroup, whole_node, weight)
        }
        _ => Default::default(),
    };
    if whole_node || uid.is_some_and(|uid| uid != speaker.uid) {
        require_root(speaker, "speak for traffic that is not their own")?;
    }
    weight.map_or(Ok(()), |_| require_root(speaker, "give a job a weight"))?;

    let uid = uid.or((!speaker.is_root).then_some(speaker.uid));
    let scope = Some(JobScope { uid, cgroup }).filter(|s| !whole_node && *s != JobScope::default());
    let (name, is_roots, told) = (name.into(), speaker.is_root, Told::default());
    Ok(Job { name, uid, scope, is_roots, was_started, weight, expires, checkpoint: None, told })
}

fn checkpoint_in(said: &Said, expires: Time) -> Option<Checkpoint> {
    let (bytes, deadline, is_urgent) = match said.hint {
        Hint::Checkpoint { bytes, deadline, .. } => (bytes, deadline, false),
        Hint::Urgent { bytes } => (bytes, None, true),
        _ => return None,
    };
    Some(Checkpoint {
        began: said.at,
        bytes: bytes.map(|Size(bytes)| bytes),
        deadline: deadline.map(|Span(time)| said.at + time),
        is_urgent,
        expires,
        written: 0,
        is_at_risk: false,
    })
}
