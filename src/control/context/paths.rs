//! A path is a bottleneck with a controller of its own: the node's link, then each uplink that is
//! thinner than all before it. A wider one is never full of this node's traffic alone, and is left
//! to the flows' windows.
//!
//! A burst that crosses a thin uplink trickles through the links before it. Holding those for it
//! would slow bulk that shares no bottleneck with it, so there it only takes what it uses.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Detail, Slice, SliceSample};
use crate::control::{Controller, Sample, Settings};
use crate::policy::{LaneSettings, Lanes, MAX_UPLINKS, PerLane, Rate, RateSpec};

pub const MAX_PATHS: usize = 1 + MAX_UPLINKS;
/// A link that bursts would keep less busy than this is not their bottleneck.
const BOTTLENECK_LOAD: f64 = 0.75;
const VIP_MEMORY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Path {
    /// The nearest tier that lies beyond it.
    pub tier: u8,
    pub controller: Controller,
    /// The vip bytes that have lately crossed it.
    vip_bytes: f64,
}

/// Never empty.
#[derive(Debug)]
pub(super) struct Paths(pub Vec<Path>);

impl Paths {
    pub fn new(settings: Settings) -> Self {
        Self(vec![Path { tier: 0, controller: Controller::new(settings), vip_bytes: 0.0 }])
    }

    pub fn link(&self) -> &Controller {
        &self.0[0].controller
    }

    pub fn of(&self, slice: Slice) -> usize {
        self.0.iter().rposition(|path| path.tier <= slice.tier).unwrap_or(0)
    }

    /// An uplink has the lanes' floors as the same shares. Ceilings are the link's to keep.
    pub fn follow(&mut self, uplinks: &BTreeMap<u8, Rate>, farthest_tier: u8) {
        let (own, limits, link) =
            (*self.link().settings(), self.link().limits(), self.link().link_rate());
        let floor =
            |lane| link.map(|link| RateSpec::Share(limits[lane].floor.share_of(link).min(1.0)));
        let lanes = Lanes(PerLane::from_fn(|lane| LaneSettings {
            floor: floor(lane),
            ..Default::default()
        }));

        let (mut thinnest, mut count) = (own.link_rate.unwrap_or(Rate::MAX), 1);
        for (&tier, &rate) in uplinks.range(1..).filter(|&(&tier, _)| tier <= farthest_tier) {
            if rate >= thinnest || count == MAX_PATHS {
                continue;
            }
            let settings = Settings { link_rate: Some(rate), lanes, ..own };
            match self.0.get_mut(count) {
                Some(path) if path.tier == tier => *path.controller.settings_mut() = settings,
                _ => {
                    self.0.truncate(count);
                    self.0.push(Path {
                        tier,
                        controller: Controller::new(settings),
                        vip_bytes: 0.0,
                    });
                }
            }
            (thinnest, count) = (rate, count + 1);
        }
        self.0.truncate(count);
    }

    pub fn note_vip(&mut self, detail: &Detail, elapsed: Duration) {
        let kept = (-elapsed.div_duration_f64(VIP_MEMORY)).exp();
        for path in &mut self.0 {
            let new: f64 = crossing(detail, path.tier).map(|slice| slice.bytes.vip as f64).sum();
            path.vip_bytes = path.vip_bytes * kept + new;
        }
    }

    pub fn is_bound_elsewhere(&self, index: usize) -> bool {
        let busy = |path: &Path| {
            path.vip_bytes / path.controller.link_rate().unwrap_or(Rate::MAX).bps().max(1) as f64
        };
        let beyond = self.0[index + 1..].iter().map(busy).fold(0.0, f64::max);
        busy(&self.0[index]) < BOTTLENECK_LOAD * beyond
    }

    /// The part of the link's sample that crossed an uplink.
    pub fn sample(&self, index: usize, link: &Sample, detail: &Detail) -> Sample {
        if index == 0 {
            return *link;
        }
        let mut sample = Sample { now: link.now, burst: detail.bursts[index], ..Sample::default() };
        for slice in crossing(detail, self.0[index].tier) {
            let bulk = &mut sample.lanes.bulk;
            bulk.sent_bytes = bulk.sent_bytes.saturating_add(slice.bytes.bulk);
            bulk.yielded |= slice.yielded;
            bulk.waiting |= !slice.queue.is_zero();
            bulk.queue = bulk.queue.max(slice.queue);
            sample.fabric.add(&slice.fabric);
        }
        sample
    }
}

fn crossing(detail: &Detail, tier: u8) -> impl Iterator<Item = &SliceSample> {
    detail.slices.iter().filter(move |(slice, _)| slice.tier >= tier).map(|(_, sample)| sample)
}
