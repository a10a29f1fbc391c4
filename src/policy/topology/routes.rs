//! The ways from one switch to all others: up as few links as will do, and then only down.
//!
//! The switches above the start are visited nearest first. Each claims all below it that no nearer
//! one has, so every link is followed at most twice.

use std::collections::VecDeque;
use std::iter::successors;

use super::{MAX_TIERS, Topology};

pub struct Routes {
    /// For each switch above the start, the one from which it is climbed.
    climbed_from: Vec<Option<usize>>,
    descents: Vec<Option<Descent>>,
    beyond: u8,
}

#[derive(Clone, Copy)]
struct Descent {
    tier: u8,
    /// None at the switch where the way turns down.
    from: Option<usize>,
}

fn next_tier(tier: u8) -> u8 {
    (tier + 1).min(MAX_TIERS as u8 - 1)
}

impl Topology {
    pub fn routes_from(&self, start: usize) -> Routes {
        let count = self.switches.len();
        let (mut climbed_from, mut descents, mut beyond) =
            (vec![None; count], vec![None; count], 0);
        let mut above = VecDeque::from([(start, 0)]);
        while let Some((top, tier)) = above.pop_front() {
            beyond = next_tier(tier);
            for &parent in &self.switches[top].parents {
                if climbed_from[parent].is_none() {
                    climbed_from[parent] = Some(top);
                    above.push_back((parent, next_tier(tier)));
                }
            }
            let mut below = VecDeque::from([(top, None)]);
            while let Some((switch, from)) = below.pop_front() {
                if descents[switch].is_none() {
                    descents[switch] = Some(Descent { tier, from });
                    let children = &self.switches[switch].children;
                    below.extend(children.iter().map(|&child| (child, Some(switch))));
                }
            }
        }
        Routes { climbed_from, descents, beyond }
    }
}

impl Routes {
    /// The tier of what no way leads to.
    pub fn beyond(&self) -> u8 {
        self.beyond
    }

    pub fn tier(&self, switch: usize) -> u8 {
        self.descents[switch].map_or(self.beyond, |descent| descent.tier)
    }

    /// The switches from the start to this one: one of the ways, where there are several.
    pub fn path(&self, switch: usize) -> Option<Vec<usize>> {
        self.descents[switch]?;
        let mut path: Vec<_> = successors(Some(switch), |&at| self.descents[at]?.from).collect();
        let turn = path.pop();
        path.extend(successors(turn, |&at| self.climbed_from[at]));
        path.reverse();
        Some(path)
    }
}
