//! The live rules on disk, so that a run which follows a crash or an upgrade has them too.

use std::path::Path;
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::policy::{LiveRules, Rule};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// The newest first.
    rules: Vec<SavedRule>,
}

#[derive(Serialize, Deserialize)]
struct SavedRule {
    rule: Rule,
    /// In RFC 3339.
    expires: Option<String>,
}

pub fn save(path: &Path, live: &LiveRules) -> Result<()> {
    let on_the_wall = |at: Instant| {
        humantime::format_rfc3339_millis(SystemTime::now() + (at - Instant::now())).to_string()
    };
    let rules: Vec<_> = live
        .iter()
        .map(|(rule, expires)| SavedRule { rule: rule.clone(), expires: expires.map(on_the_wall) })
        .collect();
    if rules.is_empty() {
        return files::remove(path);
    }
    files::replace(path, &serde_json::to_vec(&Saved { version: VERSION, rules })?)
}

pub fn load(path: &Path) -> Result<LiveRules> {
    files::unless_missing(std::fs::read(path))?
        .map_or(Ok(LiveRules::default()), |bytes| parse(&bytes))
}

fn parse(bytes: &[u8]) -> Result<LiveRules> {
    let (saved, mut live) =
        (files::parse_versioned::<Saved>(bytes, VERSION)?, LiveRules::default());
    for SavedRule { rule, expires } in saved.rules.into_iter().rev() {
        let expires = expires.as_deref().map(humantime::parse_rfc3339).transpose()?;
        if let Ok(left) = expires.map(|at| at.duration_since(SystemTime::now())).transpose() {
            live.add(rule, left.map(|left| Instant::now() + left))
                .map_err(|problem| anyhow!(problem))?;
        }
    }
    Ok(live)
}

#[cfg(test)]
mod tests {
    #[test]
    fn version_1_opens_whole_but_for_what_has_expired() {
        let live = super::parse(include_bytes!("../../tests/data/rules-v1.json")).unwrap();
        let told: Vec<_> = live
            .iter()
            .map(|(rule, expires)| format!("{} {rule} {}", rule.lane, expires.is_some()))
            .collect();
        assert_eq!(told, ["vip port 2049, cgroup */job_42 true", "bulk peer 10.20.0.0/16 false"]);
    }
}
