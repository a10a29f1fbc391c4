//! The config and the live rules in force. A change reaches the kernel whole, or not at all.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::{locked, saved_rules};
use crate::datapath::RuleMaps;
use crate::failure::Kind;
use crate::policy::{Classifier, Config, Editions, LiveRules, Placement, Rule, Tunables};
use crate::report::{Event, ListedRule, RuleList, RuleSource, Warning};

/// Its readers never wait for a change to be compiled.
pub struct Rulebook {
    maps: Mutex<RuleMaps>,
    published: Mutex<Published>,
    saved: PathBuf,
}

#[derive(Clone)]
pub struct Published {
    pub config: Arc<Config>,
    pub live: Arc<LiveRules>,
    pub editions: Editions,
}

impl Rulebook {
    /// With the live rules that an earlier run `saved`, or else a warning that says why not.
    pub fn install(
        mut maps: RuleMaps,
        config: Arc<Config>,
        saved: PathBuf,
    ) -> Result<(Self, Option<Event>)> {
        let restored = saved_rules::load(&saved).and_then(|live| {
            Ok((live.ahead_of(&config.classifier).map_err(|problem| anyhow!(problem))?, live))
        });
        let warning = restored.as_ref().err().map(|error| Event::Warning {
            code: Warning::RulesNotRestored,
            iface: None,
            message: format!("the live rules in {} are left out: {error:#}", saved.display()),
        });
        let (classifier, live) =
            restored.unwrap_or_else(|_| (config.classifier.clone(), LiveRules::default()));
        let editions = Editions::new(maps.next_generation(), classifier.into());
        maps.install(editions.latest().1)?;
        let published = Published { config, live: live.into(), editions };
        Ok((Self { maps: maps.into(), published: published.into(), saved }, warning))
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
        let (mut maps, mut next) = (locked(&self.maps), self.now());
        let Some(outcome) = edit(&mut next.config, Arc::make_mut(&mut next.live))? else {
            return Ok(None);
        };
        let classifier =
            next.live.ahead_of(&next.config.classifier).map_err(|why| refusal.error(why))?;
        let classifier = Classifier { placement: next.placement().clone(), ..classifier };

        maps.prepare(&classifier)?;
        saved_rules::save(&self.saved, &next.live)?;
        self.publish(&mut maps, next, classifier);
        Ok(Some(outcome))
    }

    /// Returns whether `edit` changed anything.
    pub fn place(&self, edit: impl FnOnce(&mut Placement)) -> Result<bool> {
        let (mut maps, next) = (locked(&self.maps), self.now());
        let mut placement = next.placement().clone();
        edit(&mut placement);
        if placement == *next.placement() {
            return Ok(false);
        }
        let classifier = Classifier { placement, ..next.editions.latest().1.clone() };
        maps.prepare(&classifier)?;
        self.publish(&mut maps, next, classifier);
        Ok(true)
    }

    /// No rule depends on these, so the kernel's tables stay as they are.
    pub fn retune(&self, tunables: Tunables) -> Arc<Config> {
        let (_maps, mut config) = (locked(&self.maps), self.now().config);
        Arc::make_mut(&mut config).tunables = tunables;
        locked(&self.published).config = config.clone();
        config
    }

    fn publish(&self, maps: &mut RuleMaps, mut next: Published, classifier: Classifier) {
        next.editions.add(maps.next_generation(), classifier.into());
        // Under the lock, so that a flow never names a generation that readers do not know.
        let mut published = locked(&self.published);
        maps.commit();
        *published = next;
    }
}

impl Published {
    pub fn placement(&self) -> &Placement {
        &self.editions.latest().1.placement
    }

    pub fn rule_count(&self) -> usize {
        self.editions.latest().1.rules.rules.len()
    }

    pub fn list(&self, matched_ago_s: impl Fn(&Rule) -> Option<u64>) -> RuleList {
        let live = self.live.iter().map(|(rule, expires)| (RuleSource::Live, rule, *expires));
        let configured =
            self.config.classifier.rules.rules.iter().map(|rule| (RuleSource::Config, rule, None));
        let listed = |(source, rule, expires): (_, &Rule, Option<Instant>)| ListedRule {
            source,
            expires_in_s: expires.map(|at| (at - Instant::now()).as_millis() as f64 / 1000.0),
            matched_ago_s: matched_ago_s(rule),
            rule: rule.clone(),
        };
        RuleList { v: 1, rules: live.chain(configured).map(listed).collect() }
    }
}
