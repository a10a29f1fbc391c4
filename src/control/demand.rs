//! What the bulk lane has lately wanted, and what it got.

use std::time::Duration;

use super::{LaneSample, Time};
use crate::policy::Rate;

const DEMAND_LINGERS: Duration = Duration::from_secs(1);
/// A flow yields once in a round trip, which in the siding can take this long.
const YIELD_LINGERS: Duration = Duration::from_millis(100);
const RATE_SPAN: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Demand {
    last_active: Option<Time>,
    last_yield: Option<Time>,
    waiting: bool,
    span: (Time, u64),
    rate: Rate,
}

impl Demand {
    pub fn observe(&mut self, now: Time, lane: &LaneSample) {
        if lane.sent_bytes > 0 || lane.waiting {
            self.last_active = Some(now);
        }
        if lane.yielded {
            self.last_yield = Some(now);
        }
        self.waiting = lane.waiting;
        self.span.1 = self.span.1.saturating_add(lane.sent_bytes);
        if now - self.span.0 >= RATE_SPAN {
            self.rate = Rate::of(self.span.1, now - self.span.0);
            self.span = (now, 0);
        }
    }

    pub fn exists(&self, now: Time) -> bool {
        self.last_active.is_some_and(|last| now - last < DEMAND_LINGERS)
    }

    /// Whether it would send more if we let it.
    pub fn is_restrained(&self, now: Time) -> bool {
        self.waiting || self.has_yielded(now)
    }

    pub fn has_yielded(&self, now: Time) -> bool {
        self.last_yield.is_some_and(|last| now - last < YIELD_LINGERS)
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }
}
