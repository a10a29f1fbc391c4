//! The config and the live rules in force. A change reaches the kernel whole, or not at all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;

use crate::datapath::RuleMaps;
use crate::failure::Kind;
use crate::policy::{Config, Editions, LiveRules};
use crate::report::{ListedRule, RuleList, RuleSource};

/// Its readers never wait for a change to be compiled.
pub struct Rulebook {
    maps: Mutex<RuleMaps>,
    published: Mutex<Published>,
}

#[derive(Clone)]
pub struct Published {
    pub config: Arc<Config>,
    pub live: Arc<LiveRules>,
    pub editions: Editions,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rulebook {
    pub fn install(mut maps: RuleMaps, config: Arc<Config>) -> Result<Self> {
        let editions = Editions::new(maps.next_generation(), config.classifier.clone().into());
        maps.install(&config.classifier)?;
        let published = Published { config, live: Arc::default(), editions };
        Ok(Self { maps: maps.into(), published: published.into() })
    }

    pub fn now(&self) -> Published {
        locked(&self.published).clone()
    }

    pub fn get_ready_for_a_change(&self) -> Result<()> {
        locked(&self.maps).fill_spare(self.now().editions.latest().1)
    }

    /// `edit` works on copies. It returns `None` if there is nothing to change.
    pub fn change<T>(
        &self,
        refusal: Kind,
        edit: impl FnOnce(&mut Arc<Config>, &mut LiveRules) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut maps = locked(&self.maps);
        let Published { mut config, mut live, mut editions } = self.now();
        let Some(outcome) = edit(&mut config, Arc::make_mut(&mut live))? else { return Ok(None) };
        let classifier =
            live.ahead_of(&config.classifier).map_err(|problem| refusal.error(problem))?;

        maps.prepare(&classifier)?;
        editions.add(maps.next_generation(), classifier.into());
        // Under the lock, so that a flow never names a generation that readers do not know.
        let mut published = locked(&self.published);
        maps.commit();
        *published = Published { config, live, editions };
        Ok(Some(outcome))
    }
}

impl Published {
    pub fn rule_count(&self) -> usize {
        self.editions.latest().1.rules.rules.len()
    }

    pub fn list(&self, now: Instant) -> RuleList {
        let live = self.live.iter().map(|(rule, expires)| ListedRule {
            source: RuleSource::Live,
            expires_in_s: expires.map(|at| (at - now).as_millis() as f64 / 1000.0),
            rule: rule.clone(),
        });
        let configured = self.config.classifier.rules.rules.iter().cloned();
        let configured = configured.map(|rule| ListedRule {
            source: RuleSource::Config,
            expires_in_s: None,
            rule,
        });
        RuleList { v: 1, rules: live.chain(configured).collect() }
    }
}
