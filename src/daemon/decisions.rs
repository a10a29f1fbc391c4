//! Reports one direction's decisions when they change, and remembers them for the status.

use std::collections::BTreeMap;

use super::output::Output;
use crate::control::Decision;
use crate::control::context::{Directed, Situation, Slice, SliceDecision, Source};
use crate::policy::{Direction, Lane};
use crate::report::Event;

#[derive(Default)]
pub struct Decisions {
    /// By the nearest tier beyond each path. The node's own link has 0.
    paths: BTreeMap<u8, (Decision, Source)>,
    slices: BTreeMap<Slice, SliceDecision>,
}

impl Decisions {
    pub fn of_path(&self, tier: u8) -> Option<Decision> {
        self.paths.get(&tier).map(|&(decision, _)| decision)
    }

    pub fn report(
        &mut self,
        (iface, direction): (&str, Direction),
        directed: Directed,
        situation: &Situation,
        output: &Output,
    ) {
        for path in directed.paths {
            let (tier, decision, context) = (path.tier, path.outcome.decision, path.context);
            let is_same = |(last, source): &(Decision, _)| {
                !decision.differs_from(last) && *source == context.source
            };
            if self.paths.get(&tier).is_some_and(is_same) {
                continue;
            }
            self.paths.insert(tier, (decision, context.source));
            let iface = iface.into();
            output.emit(match tier {
                0 => Event::RateDecision { iface, direction, lane: Lane::Bulk, decision, context },
                _ => Event::PathDecision { iface, direction, tier, decision, context },
            });
        }

        self.slices.retain(|slice, _| directed.slices.iter().any(|(live, _)| live == slice));
        for (slice, decision) in directed.decisions {
            if self.slices.get(&slice).is_some_and(|last| !decision.differs_from(last)) {
                continue;
            }
            self.slices.insert(slice, decision.clone());
            let (iface, job) = (iface.into(), situation.job(slice.job).map(|job| job.name.clone()));
            output.emit(Event::SliceDecision { iface, direction, job, tier: slice.tier, decision });
        }
    }
}
