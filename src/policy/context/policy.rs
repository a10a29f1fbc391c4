//! The config's `[[policy]]` tables.

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::hint::check_tier;
use super::{Phase, Weight};
use crate::policy::list::{OneOrMore, any_or_unset, one_or_more};
use crate::policy::owner::User;
use crate::policy::{Lane, LaneSettings, Lanes, PerLane, RateSpec};

const MAX_POLICIES: usize = 64;

/// How traffic is treated while it meets every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub name: Option<String>,
    /// The name of a job that root started; * stands for any text
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<String>")]
    job: Vec<String>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<User>")]
    user: Vec<User>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<Phase>")]
    phase: Vec<Phase>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<u8>")]
    tier: Vec<u8>,
    /// For all the bulk traffic that matches, together
    pub floor: Option<RateSpec>,
    pub ceiling: Option<RateSpec>,
    /// Where the flows of the lane `from`, by default bulk, go
    pub lane: Option<Lane>,
    pub from: Option<Lane>,
    pub weight: Option<Weight>,
}

impl Policy {
    /// An error gives the index of the policy that is wrong.
    pub fn check_all(all: Vec<Self>) -> Result<Vec<Self>, (usize, String)> {
        if all.len() > MAX_POLICIES {
            return Err((MAX_POLICIES, format!("there may be at most {MAX_POLICIES} policies")));
        }
        let check = |(index, policy): (usize, &Self)| policy.check().map_err(|why| (index, why));
        all.iter().enumerate().try_for_each(check).map(|()| all)
    }

    fn check(&self) -> Result<(), String> {
        let Self { floor, ceiling, lane, from, weight, .. } = *self;
        if floor.or(ceiling).is_none() && lane.is_none() && weight.is_none() {
            return Err("this policy does nothing: give a floor, ceiling, lane or weight".into());
        }
        if from.is_some() && lane.is_none() {
            return Err("`from` needs `lane`, which says where its flows go".into());
        }
        if weight.is_some() && !self.tier.is_empty() {
            return Err("a weight is a whole job's, and cannot depend on the tier".into());
        }
        self.tier.iter().try_for_each(|&tier| check_tier(tier))?;
        let bulk = LaneSettings { floor, ceiling, dscp: None };
        Lanes(PerLane { bulk, ..Default::default() }).check(None).map_err(|(_, problem)| problem)
    }

    /// Each is `None` where the job has none, or there is no job.
    pub fn fits_job(&self, name: Option<&str>, uid: Option<u32>, phase: Option<Phase>) -> bool {
        any_or_unset(&self.phase, |&wanted| phase == Some(wanted))
            && any_or_unset(&self.user, |user| uid == Some(user.uid()))
            && any_or_unset(&self.job, |job| name.is_some_and(|n| WildMatch::new(job).matches(n)))
    }

    pub fn fits_tier(&self, tier: u8) -> bool {
        any_or_unset(&self.tier, |&wanted| wanted == tier)
    }
}
