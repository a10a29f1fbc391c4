//! Turns shaping on and off in slots, and compares the job's steps and bulk's rate between them.
//!
//! The slots come in pairs, one on and one off. The wall clock alone says which comes first, so a
//! job's nodes agree without talking, and the order is shuffled, so no rhythm of the job's is in
//! step with it. An off slot is a pause that ends by itself, also if this process is killed.

mod comparison;

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use crate::daemon::socket::{self, Lifetime, Request};
use crate::policy::{Direction, Rate};
use crate::report::{DeviceStatus, JobStats, Status};
pub use comparison::{Comparison, Effect, Estimate, LEAST_PAIRS, Slot, Verdict};

/// Queues fill and drain in this part of a slot, which is not measured.
pub const SETTLING_SHARE: f64 = 0.2;
const NAP: Duration = Duration::from_millis(50);

pub struct Trial<'a> {
    pub run_dir: &'a Path,
    pub slot: Duration,
    pub pairs: u64,
}

/// Whether shaping is on in each of a pair's slots.
fn order(pair: u64) -> [bool; 2] {
    let on_first = pair.wrapping_mul(0x9e37_79b9_7f4a_7c15).count_ones().is_multiple_of(2);
    [on_first, !on_first]
}

fn wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Trial<'_> {
    /// `go_on` is told how many pairs are done. If it says no, they are compared.
    pub fn run(&self, mut go_on: impl FnMut(usize) -> bool) -> Result<Comparison> {
        let status = socket::status(self.run_dir)?;
        ensure!(!status.observe, "viplane only observes, so there is nothing to turn on");
        ensure!(!status.paused, "viplane is paused: `viplane resume` first");

        let first = (wall_time().as_nanos() / (2 * self.slot.as_nanos())) as u64 + 1;
        let mut pairs = Vec::new();
        for pair in first..first + self.pairs {
            let mut slots = [None, None];
            for (number, is_on) in (2 * pair..).zip(order(pair)) {
                slots[usize::from(is_on)] =
                    self.measure(number, is_on, &mut || go_on(pairs.len()))?;
            }
            let [Some(off), Some(on)] = slots else { break };
            pairs.push([off, on]);
        }
        socket::ask(self.run_dir, &Request::Rest { lifetime: None })?;
        Comparison::of(&pairs)
    }

    /// `None`: it was interrupted.
    fn measure(
        &self,
        number: u64,
        is_on: bool,
        go_on: &mut impl FnMut() -> bool,
    ) -> Result<Option<Slot>> {
        let start = Duration::from_nanos(number * self.slot.as_nanos() as u64);
        let mut wait_until = |time: Duration| {
            while go_on() && wall_time() < time {
                std::thread::sleep(time.saturating_sub(wall_time()).min(NAP));
            }
            go_on()
        };
        if !wait_until(start) {
            return Ok(None);
        }
        let left = (start + self.slot).saturating_sub(wall_time()).max(Duration::from_millis(1));
        socket::ask(self.run_dir, &Request::Rest { lifetime: (!is_on).then_some(Lifetime(left)) })?;

        wait_until(start + self.slot.mul_f64(SETTLING_SHARE));
        let (before, began) = (socket::status(self.run_dir)?, Instant::now());
        if !wait_until(start + self.slot) {
            return Ok(None);
        }
        let after = socket::status(self.run_dir)?;
        ensure!(
            before.pid == after.pid && before.paused != is_on,
            "viplane was restarted or paused during the trial"
        );
        Ok(Some(slot_between(&before, &after, began.elapsed())))
    }
}

pub fn slot_between(before: &Status, after: &Status, span: Duration) -> Slot {
    let earlier = |device: &DeviceStatus| {
        before.devices.iter().find(|then| then.port.ifindex == device.port.ifindex)
    };
    let devices = || {
        after.devices.iter().filter_map(|device| Some((earlier(device)?.traffic, device.traffic)))
    };
    let bulk = devices().flat_map(|(then, now)| {
        Direction::ALL
            .map(|way| now.lanes(way).bulk.bytes.saturating_sub(then.lanes(way).bulk.bytes))
    });
    let busiest = devices()
        .map(|(then, now)| (then.job, now.job))
        .max_by_key(|(then, now)| now.bytes.saturating_sub(then.bytes));
    let (then, now): (JobStats, JobStats) = busiest.unwrap_or_default();
    Slot {
        job_bytes: now.bytes.saturating_sub(then.bytes),
        job_ms: now.total_ms - then.total_ms,
        step_bytes: now.step_bytes,
        bulk: Rate::of(bulk.sum(), span),
    }
}
