//! Rules that were added while the daemon runs. They come before the config's, the newest first.

use std::time::Instant;

use super::{Classifier, Rule, RuleTable, fnv};

#[derive(Clone, Debug, Default)]
pub struct LiveRules(Vec<(Rule, Option<Instant>)>);

impl LiveRules {
    /// Replaces one of the same name. Returns the name, which is made up if the rule has none.
    pub fn add(&mut self, mut rule: Rule, expires: Option<Instant>) -> Result<String, String> {
        rule.check()?;
        // From the rule itself, so that adding it again changes nothing.
        let name = rule
            .name
            .clone()
            .unwrap_or(format!("live-{:08x}", fnv(&format!("{} {rule}", rule.lane))));
        if name.is_empty() || name.starts_with('#') {
            return Err(format!("a live rule cannot be named {name:?}"));
        }
        rule.name = Some(name.clone());
        self.remove(&name);
        self.0.insert(0, (rule, expires));
        Ok(name)
    }

    /// Returns whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.0.extract_if(.., |(rule, _)| rule.name.as_deref() == Some(name)).count() > 0
    }

    /// Returns the names of those that it removed.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        let expired = self.0.extract_if(.., |(_, expires)| expires.is_some_and(|at| at <= now));
        expired.filter_map(|(rule, _)| rule.name).collect()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.0.iter().filter_map(|&(_, expires)| expires).min()
    }

    /// Each with the moment when it expires.
    pub fn iter(&self) -> impl Iterator<Item = &(Rule, Option<Instant>)> {
        self.0.iter()
    }

    /// The config's classifier, with these rules at its head.
    pub fn ahead_of(&self, config: &Classifier) -> Result<Classifier, String> {
        if self.0.is_empty() {
            return Ok(config.clone());
        }
        let rules = self.0.iter().map(|(rule, _)| rule).chain(&config.rules.rules);
        let rules = RuleTable::compile(rules.cloned().collect()).map_err(|(_, problem)| problem)?;
        let Classifier { stacks, trust, placement, .. } = config;
        Ok(Classifier {
            rules,
            stacks: stacks.clone(),
            trust: trust.clone(),
            placement: placement.clone(),
        })
    }
}
