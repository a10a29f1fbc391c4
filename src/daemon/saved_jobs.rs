//! The jobs on disk. A prolog runs once, so a run that follows a crash or an upgrade needs them.
//! Their other hints are short-lived, and are left to come again.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::control::Time;
use crate::control::context::{Job, Said, Situation, Speaker};
use crate::host::files;
use crate::policy::Hint;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    jobs: Vec<SavedJob>,
}

#[derive(Serialize, Deserialize)]
struct SavedJob {
    name: String,
    /// The user that started it, if that was not root.
    started_by: Option<u32>,
    start: Hint,
    /// In RFC 3339.
    expires: String,
}

pub fn save(path: &Path, situation: &Situation, now: Time) -> Result<()> {
    let saved = |job: &Job| SavedJob {
        name: job.name.clone(),
        started_by: job.uid.filter(|_| !job.is_roots),
        start: Hint::Start {
            user: job.uid.map(Into::into),
            cgroup: job.scope.as_ref().and_then(|scope| scope.cgroup.clone()),
            whole_node: job.scope.is_none(),
            weight: job.weight,
        },
        expires: humantime::format_rfc3339_millis(SystemTime::now() + (job.expires - now))
            .to_string(),
    };
    let jobs: Vec<_> =
        situation.jobs().map(|(_, job)| job).filter(|job| job.was_started).map(saved).collect();
    if jobs.is_empty() {
        return files::remove(path);
    }
    files::replace(path, &serde_json::to_vec(&Saved { version: VERSION, jobs })?)
}

pub fn load(path: &Path, now: Time) -> Result<Situation> {
    files::unless_missing(std::fs::read(path))?
        .map_or(Ok(Situation::default()), |bytes| parse(&bytes, now))
}

fn parse(bytes: &[u8], now: Time) -> Result<Situation> {
    let mut situation = Situation::default();
    for job in files::parse_versioned::<Saved>(bytes, VERSION)?.jobs {
        let left = humantime::parse_rfc3339(&job.expires)?.duration_since(SystemTime::now());
        let Some(left) = left.ok().filter(|left| !left.is_zero()) else { continue };
        let speaker =
            Speaker { uid: job.started_by.unwrap_or(0), is_root: job.started_by.is_none() };
        let said =
            Said { speaker, job: Some(job.name), hint: job.start, at: now, lifetime: Some(left) };
        situation.hear(&said, now, None).map_err(|refusal| anyhow!("{refusal:?}"))?;
    }
    // They were told of when they started.
    situation.take_news();
    Ok(situation)
}

#[cfg(test)]
mod tests {
    use crate::control::Time;
    use crate::report::JobStatus;

    #[test]
    fn version_1_opens_whole_but_for_what_has_expired() {
        let now = Time::from_nanos(1);
        let situation = super::parse(include_bytes!("../../tests/data/jobs-v1.json"), now).unwrap();
        let told = |(slot, job)| JobStatus::of(job, situation.weight_of(slot), now).to_string();
        assert_eq!(
            situation.jobs().map(told).collect::<Vec<_>>(),
            [
                "job 41: the whole node, user 1000, weight 1",
                "job 42: user 1001, */job_42, weight 3",
                "job mine: user 1002, weight 1"
            ]
        );
        assert_eq!(
            situation.jobs().map(|(_, job)| job.is_roots).collect::<Vec<_>>(),
            [true, true, false]
        );
    }
}
