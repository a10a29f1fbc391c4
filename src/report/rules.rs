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
        let row = |ListedRule { source, expires_in_s, rule }: &ListedRule| {
            let left = expires_in_s.map(|seconds| Duration::from_secs(seconds.ceil() as u64));
            [
                plain(rule.name.as_deref().unwrap_or_default()),
                rule.lane.to_string(),
                if *source == RuleSource::Live { "live" } else { "config" }.into(),
                left.map_or("-".into(), |left| humantime::format_duration(left).to_string()),
                plain(&rule.to_string()),
            ]
        };
        super::write_table(
            f,
            ["name", "lane", "source", "expires", "matches"],
            self.rules.iter().map(row),
        )
    }
}
