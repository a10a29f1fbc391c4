//! The answer to `viplane rule list`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plain;
use crate::policy::Rule;

/// In the order in which they are tried.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleList {
    pub v: u32,
    pub rules: Vec<ListedRule>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedRule {
    pub source: RuleSource,
    pub expires_in_s: Option<f64>,
    /// How long ago a flow in its lane by this rule was last seen. `None`: never, in this run.
    pub matched_ago_s: Option<u64>,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleSource {
    Config,
    Live,
}

impl fmt::Display for RuleList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |ListedRule { source, expires_in_s, matched_ago_s, rule }: &ListedRule| {
            let left = expires_in_s.map(|seconds| Duration::from_secs(seconds.ceil() as u64));
            [
                plain(rule.name.as_deref().unwrap_or_default()),
                rule.lane.to_string(),
                if *source == RuleSource::Live { "live" } else { "config" }.into(),
                left.map_or("-".into(), |left| humantime::format_duration(left).to_string()),
                matched_ago_s.map_or("never".into(), |ago| {
                    format!("{} ago", humantime::format_duration(Duration::from_secs(ago)))
                }),
                plain(&rule.to_string()),
            ]
        };
        super::write_table(
            f,
            ["name", "lane", "source", "expires", "last matched", "matches"],
            self.rules.iter().map(row),
        )
    }
}
