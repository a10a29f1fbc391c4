//! Who holds a socket, and the conditions on that.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// People paste a cgroup's folder as often as its name. The longer comes first.
const CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

/// Only the user is known of a process that viplane may not look at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub uid: u32,
    pub pid: Option<i32>,
    /// The kernel's name for it, which is cut to 15 bytes.
    pub process: Option<String>,
    /// The file name of what it runs.
    pub program: Option<String>,
    /// That of version 2 first, then those of version 1.
    pub cgroups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    uid: u32,
    given: String,
}

impl From<u32> for User {
    fn from(uid: u32) -> Self {
        Self { uid, given: uid.to_string() }
    }
}

impl User {
    pub fn uid(&self) -> u32 {
        self.uid
    }

    pub fn fits(&self, owner: &Owner) -> bool {
        self.uid == owner.uid
    }
}

/// A user's or group's number. A static binary cannot ask LDAP or the like.
pub(super) fn id_in(file: &str, name: &str) -> Option<u32> {
    name.parse().ok().or_else(|| {
        String::from_utf8_lossy(&std::fs::read(file).ok()?).lines().find_map(|line| {
            line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok()
        })
    })
}

impl FromStr for User {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match id_in("/etc/passwd", text) {
            Some(uid) => Ok(Self { uid, given: text.into() }),
            None => Err(format!("/etc/passwd has no user {text:?}: give the number, from `id -u`")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessPattern(WildMatch);

impl ProcessPattern {
    pub fn fits(&self, owner: &Owner) -> bool {
        owner.process.iter().chain(&owner.program).any(|name| self.0.matches(name))
    }
}

impl FromStr for ProcessPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('/') {
            return Err(format!("{text:?} is not a process name: give it without its folder"));
        }
        Ok(Self(WildMatch::new(text)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CgroupPattern {
    /// With a slash at its end, so that it matches whole names only.
    subtree: WildMatch,
    given: String,
}

impl CgroupPattern {
    pub fn fits(&self, owner: &Owner) -> bool {
        owner.cgroups.iter().any(|cgroup| self.subtree.matches(&format!("{cgroup}/")))
    }
}

impl FromStr for CgroupPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err(
                "the cgroup is empty: give a path like \"/system.slice/backup.service\"".into()
            );
        }
        let unmounted = CGROUP_MOUNTS.iter().find_map(|mount| text.strip_prefix(mount));
        let path = unmounted.unwrap_or(text).trim_matches('/');
        let root = if path.is_empty() || path.starts_with('*') { "" } else { "/" };
        Ok(Self { subtree: WildMatch::new(&format!("{root}{path}/*")), given: text.into() })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.fmt(f)
    }
}

impl fmt::Display for ProcessPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for CgroupPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.fmt(f)
    }
}

super::serde_as_text!(User, "a user's name or number");
super::serde_as_text!(ProcessPattern, "a process name");
super::serde_as_text!(CgroupPattern, "a cgroup's path");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_takes_in_all_below_it_and_no_namesake() {
        let slurm = "/system.slice/slurmstepd.scope/job_42/step_0/user/task_0";
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1a_2b.slice/cri-9.scope";
        for (pattern, cgroup, expected) in [
            ("/system.slice", slurm, true),
            ("system.slice/slurmstepd.scope/", slurm, true),
            ("/sys/fs/cgroup/system.slice", slurm, true),
            ("/", slurm, true),
            ("*/job_42", slurm, true),
            ("*/job_42", "/job_42", true),
            ("*/job_4", slurm, false),
            ("/slurmstepd.scope", slurm, false),
            ("/system", slurm, false),
            ("/kubepods*pod1a?2b*", pod, true),
            ("/kubepods*pod1a?2b*", "/kubepods/burstable/pod1a-2b/9", true),
            ("/kubepods*pod1a?2c*", pod, false),
        ] {
            let owner = Owner { cgroups: vec![cgroup.into()], ..Owner::default() };
            let fits = pattern.parse::<CgroupPattern>().unwrap().fits(&owner);
            assert_eq!(fits, expected, "{pattern} against {cgroup}");
        }
    }
}
