//! Who may say what, and for how long it holds.

use std::time::Duration;

use serde_json::{Value, json};
use viplane::control::Time;
use viplane::control::context::{
    CheckpointState, JobChange, News, Progress, Refusal, Said, Situation, Speaker,
};
use viplane::policy::{MAX_JOBS, Owner, Phase, Rate};

pub const START: Time = Time::from_nanos(1_000_000_000_000);
pub const SECOND: Duration = Duration::from_secs(1);
const REACH: Option<Rate> = Some(Rate::mbit(1000));

pub fn said(uid: u32, job: &str, hint: Value, at: Time) -> Said {
    let (speaker, hint) =
        (Speaker { uid, is_root: uid == 0 }, serde_json::from_value(hint).unwrap());
    Said { speaker, job: Some(job.into()), hint, at, lifetime: None }
}

fn hear(situation: &mut Situation, uid: u32, job: &str, hint: Value) -> Result<(), Refusal> {
    situation.hear(&said(uid, job, hint, START), START, REACH).map(drop)
}

fn job_of(situation: &Situation, uid: u32, cgroup: &str) -> Option<String> {
    let owner = Owner { uid, cgroups: vec![cgroup.into()], ..Owner::default() };
    Some(situation.job(situation.scopes().slot_of(Some(&owner)))?.name.clone())
}

fn states(situation: &mut Situation) -> Vec<CheckpointState> {
    let state = |news| if let News::Checkpoint { state, .. } = news { Some(state) } else { None };
    situation.take_news().into_iter().filter_map(state).collect()
}

#[test]
fn a_user_speaks_only_for_their_own_traffic() {
    let mut situation = Situation::default();
    hear(&mut situation, 0, "42", json!({ "kind": "start", "user": 1001, "cgroup": "*/job_42" }))
        .unwrap();
    hear(&mut situation, 1001, "42", json!({ "kind": "phase", "phase": "loading" })).unwrap();
    hear(&mut situation, 1001, "mine", json!({ "kind": "start", "cgroup": "/" })).unwrap();
    hear(&mut situation, 1002, "implied", json!({ "kind": "urgent" })).unwrap();
    assert_eq!(job_of(&situation, 1001, "/slurm/job_42/step_0").unwrap(), "42");
    assert_eq!(job_of(&situation, 1001, "/elsewhere").unwrap(), "mine");
    assert_eq!(job_of(&situation, 1002, "/slurm/job_42").unwrap(), "implied");
    assert_eq!(job_of(&situation, 1003, "/"), None);

    hear(&mut situation, 0, "43", json!({ "kind": "start", "user": 1002, "whole_node": true }))
        .unwrap();
    assert_eq!(job_of(&situation, 1002, "/").unwrap(), "43");

    situation.take_news();
    let before = format!("{situation:?}");
    for (uid, job, hint) in [
        (1002, "42", json!({ "kind": "phase", "phase": "compute" })),
        (1002, "mine", json!({ "kind": "end" })),
        (1001, "42", json!({ "kind": "end" })),
        (1001, "42", json!({ "kind": "start" })),
        (1002, "new", json!({ "kind": "start", "user": 1001 })),
        (1002, "new", json!({ "kind": "start", "whole_node": true })),
        (1002, "new", json!({ "kind": "start", "weight": 9 })),
        (1002, "new", json!({ "kind": "congestion", "tier": 0, "ecn": 1 })),
    ] {
        let heard = hear(&mut situation, uid, job, hint.clone());
        assert!(matches!(heard, Err(Refusal::Forbidden(_))), "{hint}: {heard:?}");
    }
    assert_eq!(format!("{situation:?}"), before);
}

#[test]
fn a_malformed_or_expired_hint_changes_nothing() {
    let mut situation = Situation::default();
    let before = format!("{situation:?}");
    let late = said(
        0,
        "a",
        json!({ "kind": "burst", "bytes": 1, "due_in": "1s" }),
        START.before(3 * SECOND),
    );
    let malformed = [
        json!({ "kind": "checkpoint", "deadline": "1s" }),
        json!({ "kind": "burst", "bytes": 0, "due_in": "0s" }),
        json!({ "kind": "start", "whole_node": true, "cgroup": "/a" }),
        json!({ "kind": "congestion", "tier": 0 }),
        json!({ "kind": "congestion", "tier": 0, "buffer": 1.5 }),
        json!({ "kind": "congestion", "tier": 1, "buffer": 0.5 }),
    ];
    let unnamed = said(0, "", json!({ "kind": "start" }), START);
    for said in malformed.map(|hint| said(0, "a", hint, START)).into_iter().chain([late, unnamed]) {
        let heard = situation.hear(&said, START, REACH);
        assert!(matches!(heard, Err(Refusal::Malformed(_))), "{said:?}: {heard:?}");
    }
    assert_eq!(format!("{situation:?}"), before);
}

#[test]
fn every_hint_ends_by_itself() {
    let mut situation = Situation::default();
    for (job, hint, seconds) in [
        ("a", json!({ "kind": "start" }), 30),
        ("a", json!({ "kind": "phase", "phase": "Evaluation" }), 10),
        ("a", json!({ "kind": "urgent" }), 20),
        ("a", json!({ "kind": "congestion", "tier": 0, "ecn": 1 }), 40),
    ] {
        let said = Said { lifetime: Some(SECOND * seconds), ..said(0, job, hint, START) };
        situation.hear(&said, START, REACH).unwrap();
    }
    let mut after = |seconds| {
        situation.advance(START + SECOND * seconds, &Default::default());
        let job = situation.job(0).map(|job| (job.phase(), job.checkpoint.is_some()));
        (job, situation.slices().len())
    };
    assert_eq!(after(9), (Some((Some(Phase::Evaluation), true)), 1));
    assert_eq!(after(10), (Some((None, true)), 1));
    assert_eq!(after(20), (Some((None, false)), 1));
    assert_eq!(after(30), (None, 1));
    assert_eq!(after(40), (None, 0));
    assert_eq!(
        situation.take_news().pop(),
        Some(News::Job { name: "a".into(), change: JobChange::Expired })
    );
}

#[test]
fn users_cannot_use_up_the_room_for_roots_jobs() {
    let mut situation = Situation::default();
    let start = || json!({ "kind": "start" });
    let mut started = |uid: u32| {
        (0..9).filter(|n| hear(&mut situation, uid, &format!("{uid}-{n}"), start()).is_ok()).count()
    };
    assert_eq!([1, 2, 3, 4, 5].map(&mut started), [4, 4, 4, 3, 0]);

    let roots =
        |n: usize| hear(&mut situation, 0, &n.to_string(), json!({ "kind": "start", "user": n }));
    let heard: Vec<_> = (1..=MAX_JOBS).map(roots).collect();
    assert!(heard[..MAX_JOBS - 1].iter().all(Result::is_ok) && heard[MAX_JOBS - 1].is_err());

    hear(&mut situation, 0, "whole", start()).unwrap();
    let second = hear(&mut situation, 0, "other", json!({ "kind": "urgent" }));
    assert!(
        matches!(&second, Err(Refusal::Impossible(why)) if why.contains("\"whole\" has the whole"))
    );
    hear(&mut situation, 0, "next", start()).unwrap();
    assert_eq!(job_of(&situation, 99, "/").unwrap(), "next");
}

#[test]
fn starting_again_renews_a_job_and_keeps_its_checkpoint() {
    let mut situation = Situation::default();
    hear(&mut situation, 7, "a", json!({ "kind": "urgent" })).unwrap();
    situation.take_news();
    hear(&mut situation, 0, "a", json!({ "kind": "start", "user": 7, "weight": 3 })).unwrap();
    assert_eq!((situation.take_news(), situation.weight_of(1)), (vec![], 3));
    assert!(situation.job(1).unwrap().checkpoint.is_some());
}

#[test]
fn a_checkpoint_is_refused_warned_of_and_closed() {
    use CheckpointState::{Accepted, AtRisk, Finished, Infeasible, Late};
    let mut situation = Situation::default();
    let in_8_s = |bytes: &str| json!({ "kind": "checkpoint", "bytes": bytes, "deadline": "8s" });
    let refused = hear(&mut situation, 0, "a", in_8_s("1GB"));
    assert!(
        matches!(&refused, Err(Refusal::Impossible(why)) if why.ends_with("takes 8.4 s")),
        "{refused:?}"
    );
    assert_eq!((states(&mut situation), situation.jobs().count()), (vec![Infeasible], 0));

    let write = |situation: &mut Situation, milliseconds: u32, megabytes: u64| {
        let mut all = [Progress::default(); MAX_JOBS];
        all[0] = Progress {
            written_bytes: megabytes * 1_000_000,
            carriers: 1,
            reach: Rate::mbit(1000),
            vip_bytes: 0,
        };
        situation.advance(START + SECOND * milliseconds / 1000, &all);
        states(situation)
    };
    hear(&mut situation, 0, "a", in_8_s("500MB")).unwrap();
    assert_eq!(write(&mut situation, 4000, 250), [Accepted]);
    assert_eq!(write(&mut situation, 7999, 250), [Finished]);
    hear(&mut situation, 0, "a", in_8_s("500MB")).unwrap();
    assert_eq!(write(&mut situation, 6000, 100), [Accepted, AtRisk]);
    assert_eq!(write(&mut situation, 7000, 100), []);
    assert_eq!(write(&mut situation, 8001, 300), [Late]);
}
