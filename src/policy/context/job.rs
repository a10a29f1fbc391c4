//! Which traffic is a job's.

use std::fmt;
use std::str::FromStr;

use crate::policy::Owner;
use crate::policy::owner::CgroupPattern;

/// Jobs are known to the kernel by a slot. Slot 0 has all the traffic that no other has.
pub const MAX_JOBS: usize = 16;

/// A socket must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobScope {
    pub uid: Option<u32>,
    pub cgroup: Option<CgroupPattern>,
}

/// With their slots. The first that fits has the socket.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobScopes(pub Vec<(u8, JobScope)>);

impl JobScopes {
    pub fn slot_of(&self, owner: Option<&Owner>) -> u8 {
        let fits = |scope: &JobScope, owner: &Owner| {
            scope.uid.is_none_or(|uid| uid == owner.uid)
                && scope.cgroup.as_ref().is_none_or(|pattern| pattern.fits(owner))
        };
        let found = owner.and_then(|owner| self.0.iter().find(|(_, scope)| fits(scope, owner)));
        found.map_or(0, |&(slot, _)| slot)
    }
}

/// A job's share of what bulk gets, against the other jobs' on the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight(pub u8);

impl FromStr for Weight {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let weight = text.parse().ok().filter(|weight| (1..=100).contains(weight));
        weight.map(Self).ok_or_else(|| format!("{text:?} is not a weight: use 1 to 100"))
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::policy::serde_as_text!(Weight, "a weight from 1 to 100");
