//! Estimates what the fabric gives this node.
//!
//! Traffic that meets no queue shows only that the fabric can carry at least that much. So the
//! estimate rises with whatever is delivered, but falls only while the fabric queues, marks or
//! drops. It is the upper quartile of the last second: above the moments in which we ourselves
//! held traffic back, and below those in which ACKs arrived in a clump.

use std::collections::VecDeque;
use std::time::Duration;

use super::{FabricSample, Time};
use crate::policy::Rate;

const SPAN: Duration = Duration::from_millis(50);
const MEMORY: Duration = Duration::from_secs(1);
/// Less than this in a span is chatter, and says nothing about the link.
const LEAST_BYTES: u64 = 32 * 1024;
/// A few slow round trips are noise. A full link shows it in span after span.
const LEAST_SPANS: usize = 4;

#[derive(Debug)]
struct Span {
    end: Time,
    rate: Rate,
    full: bool,
}

#[derive(Debug, Default)]
pub struct Capacity {
    since: Time,
    gathered: FabricSample,
    spans: VecDeque<Span>,
    estimate: Option<Rate>,
    peak: Option<Rate>,
    queue: Duration,
}

impl Capacity {
    /// `None` until the fabric has been seen full.
    pub fn estimate(&self) -> Option<Rate> {
        self.estimate
    }

    /// The highest estimate so far.
    pub fn peak(&self) -> Option<Rate> {
        self.peak
    }

    /// The fabric's queueing delay in the last span.
    pub fn queue(&self) -> Duration {
        self.queue
    }

    /// A mean queueing delay above `full_at` means that the fabric is the limit.
    pub fn observe(&mut self, now: Time, sample: &FabricSample, full_at: Duration) {
        self.gathered.add(sample);
        let length = now - self.since;
        if length < SPAN {
            return;
        }
        let seen = std::mem::take(&mut self.gathered);
        (self.since, self.queue) = (now, seen.mean_queue());
        self.spans.retain(|span| now - span.end < MEMORY);
        if seen.delivered_bytes < LEAST_BYTES {
            return;
        }

        let rate = Rate::of(seen.delivered_bytes, length).clamp(Rate::MIN, Rate::MAX);
        let full = self.queue > full_at || seen.losses > 0 || seen.marks > 0;
        self.spans.push_back(Span { end: now, rate, full });

        let full: Vec<Rate> = self.spans.iter().filter(|span| span.full).map(|s| s.rate).collect();
        if full.len() >= LEAST_SPANS {
            self.estimate = Some(upper_quartile(full));
        } else if self.spans.len() >= LEAST_SPANS {
            let carried = upper_quartile(self.spans.iter().map(|span| span.rate).collect());
            self.estimate = self.estimate.map(|estimate| estimate.max(carried));
        }
        self.peak = self.peak.max(self.estimate);
    }
}

fn upper_quartile(mut rates: Vec<Rate>) -> Rate {
    rates.sort();
    rates[(rates.len() - 1) * 3 / 4]
}
