//! The classifiers that the kernel was lately given. A flow names its rule by a number and a
//! generation, and may do so a moment after the next one is in force.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Classifier;

const KEPT: usize = 4;

#[derive(Clone, Debug)]
pub struct Editions(VecDeque<(u32, Arc<Classifier>)>);

impl Editions {
    pub fn new(generation: u32, classifier: Arc<Classifier>) -> Self {
        Self([(generation, classifier)].into())
    }

    pub fn add(&mut self, generation: u32, classifier: Arc<Classifier>) {
        self.0.truncate(KEPT - 1);
        self.0.push_front((generation, classifier));
    }

    pub fn latest(&self) -> (u32, &Classifier) {
        (self.0[0].0, &self.0[0].1)
    }

    pub fn of(&self, generation: u32) -> Option<&Classifier> {
        self.0.iter().find(|edition| edition.0 == generation).map(|edition| &*edition.1)
    }
}
