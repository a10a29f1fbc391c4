//! All that decides a flow's lane. The kernel is given a whole one at a time.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::list::{OneOrMore, any_or_unset, one_or_more};
use super::owner::{CgroupPattern, User};
use super::rule::Peer;
use super::{JobScopes, Owner, Rule, RuleTable, StackTable, Tiers};

pub const MAX_TRUSTED_PEERS: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classifier {
    pub rules: RuleTable,
    pub stacks: StackTable,
    pub trust: Trust,
    pub placement: Placement,
}

/// What puts a flow in a tier and in a job. The daemon works it out, and no config holds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub tiers: Arc<Tiers>,
    pub jobs: JobScopes,
}

impl Placement {
    pub fn names_owners(&self) -> bool {
        !self.jobs.0.is_empty()
    }
}

impl Classifier {
    pub fn names_owners(&self) -> bool {
        self.placement.names_owners()
            || self.trust.names_owners()
            || self.rules.rules.iter().any(Rule::names_owner)
    }
}

/// Who may be detected as vip. A flow must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<Peer>")]
    pub peer: Vec<Peer>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<User>")]
    user: Vec<User>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<CgroupPattern>")]
    cgroup: Vec<CgroupPattern>,
}

impl Trust {
    pub fn check(&self) -> Result<(), String> {
        if self.peer.len() > MAX_TRUSTED_PEERS {
            return Err(format!("at most {MAX_TRUSTED_PEERS} peers can be trusted: use prefixes"));
        }
        Ok(())
    }

    pub fn names_owners(&self) -> bool {
        !(self.user.is_empty() && self.cgroup.is_empty())
    }

    pub fn allows(&self, owner: Option<&Owner>) -> bool {
        owner.map_or(!self.names_owners(), |owner| {
            any_or_unset(&self.user, |user| user.fits(owner))
                && any_or_unset(&self.cgroup, |pattern| pattern.fits(owner))
        })
    }
}
