//! Takes hints into the situation, and keeps the kernel's idea of the jobs in step with it.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::bell::Bell;
use super::service::Service;
use super::socket::{HintRequest, Lifetime};
use super::{locked, now, saved_jobs};
use crate::control::Time;
use crate::control::context::{Refusal, Said, Situation, Speaker};
use crate::failure::Kind;
use crate::host::Caller;
use crate::policy::{Group, Hint, Rate};
use crate::report::{Event, Warning};

/// A caller reads the same clock as we do, but that may have been stepped meanwhile.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct Hints {
    /// The control thread takes this at each tick, so nothing slow is done under it.
    pub situation: Mutex<Situation>,
    /// Also held while the file is written.
    saved: Mutex<PathBuf>,
    /// Wakes the control thread.
    pub heard: Bell,
}

impl Hints {
    /// With the jobs that an earlier run `saved`, or else a warning that says why not.
    pub fn restore(saved: PathBuf) -> (Self, Option<Event>) {
        let restored = saved_jobs::load(&saved, now());
        let warning = restored.as_ref().err().map(|error| Event::Warning {
            code: Warning::JobsNotRestored,
            iface: None,
            message: format!("the jobs in {} are left out: {error:#}", saved.display()),
        });
        let situation = restored.unwrap_or_default().into();
        (Self { situation, saved: saved.into(), heard: Bell::default() }, warning)
    }
}

/// Returns the name of the job that it was about.
pub fn hear(service: &Service, caller: &Caller, request: HintRequest) -> Result<Option<String>> {
    let access = service.rulebook.now().config.access;
    let is_in = |Group(id)| caller.groups.contains(&id);
    let is_root = caller.is_privileged() || access.change.is_some_and(is_in);
    if !is_root && !access.hint.is_none_or(is_in) {
        return Err(Kind::Permission
            .error("hints are for root, and for the group that [access] hint names"));
    }

    let HintRequest { hint, job, lifetime, at } = request;
    let changes_jobs = matches!(hint, Hint::Start { .. } | Hint::End {});
    let (reach, speaker) = (reach(service, &hint), Speaker { uid: caller.uid, is_root });
    let said =
        Said { speaker, job, hint, at: moment(at)?, lifetime: lifetime.map(Lifetime::duration) };
    let (heard, has_news) = {
        let mut situation = locked(&service.hints.situation);
        (situation.hear(&said, now(), reach), tell_news(service, &mut situation))
    };
    let name = heard.map_err(|refusal| match refusal {
        Refusal::Malformed(why) => Kind::Usage.error(why),
        Refusal::Forbidden(why) => Kind::Permission.error(why),
        Refusal::Impossible(why) => Kind::Failed.error(why),
    })?;
    service.hints.heard.ring();
    if has_news {
        follow_jobs(service)?;
    }
    if changes_jobs {
        let saved = locked(&service.hints.saved);
        let situation = locked(&service.hints.situation).clone();
        saved_jobs::save(&saved, &situation, now())
            .context("the hint is in force, but would not outlast a crash")?;
    }
    Ok(name)
}

/// Returns whether there was any.
pub fn tell_news(service: &Service, situation: &mut Situation) -> bool {
    let events = situation.take_news().into_iter().map(|news| Event::of_news(news, now()));
    events.map(|event| service.output.emit(event)).count() > 0
}

/// Has the flows find their jobs again, if those have changed.
pub fn follow_jobs(service: &Service) -> Result<()> {
    let scopes = || locked(&service.hints.situation).scopes();
    if scopes() != service.rulebook.now().placement().jobs
        && service.rulebook.place(|placement| placement.jobs = scopes())?
    {
        service.move_flows();
    }
    Ok(())
}

/// `at` is in seconds since 1970.
fn moment(at: Option<f64>) -> Result<Time> {
    let Some(at) = at else { return Ok(now()) };
    let made =
        Duration::try_from_secs_f64(at).ok().and_then(|at| SystemTime::UNIX_EPOCH.checked_add(at));
    let wall = SystemTime::now();
    match made.filter(|&made| made <= wall + CLOCK_SLACK) {
        Some(made) => {
            let age = wall.duration_since(made).unwrap_or_default();
            // The monotonic clock does not reach back before the boot.
            match age <= now() - Time::default() {
                true => Ok(now().before(age)),
                false => Err(Kind::Usage.error("the hint has expired")),
            }
        }
        None => Err(Kind::Usage
            .error(format!("`at` is {at}, which is not a past time in seconds since 1970"))),
    }
}

/// The most that a checkpoint could get, if it used every device. `None`: unknown.
fn reach(service: &Service, hint: &Hint) -> Option<Rate> {
    let Hint::Checkpoint { peer, deadline: Some(_), .. } = *hint else { return None };
    let tier = peer.map_or(0, |peer| service.rulebook.now().placement().tiers.of(peer));
    let devices = locked(&service.devices);
    devices.iter().map(|device| device.reach(tier)).reduce(|a, b| Some(a?.plus(b?)))?
}
