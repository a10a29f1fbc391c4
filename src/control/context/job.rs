//! One job, and the hints of its that are still alive.

use std::time::Duration;

use super::Checkpoint;
use crate::control::{Announced, Time};
use crate::policy::{JobScope, Phase, Weight};

/// An announced burst holds other jobs' bulk. So a job's word counts only once it has kept it,
/// and until this many in a row did not come.
const MOST_FALSE_ALARMS: u8 = 3;
/// A burst has come once this much of it has, and is over at the second share.
const BEGUN_SHARE: f64 = 0.1;
const ENDED_SHARE: f64 = 0.95;
const LEAST_BURST_BYTES: f64 = 4096.0;
/// An announcement stands in for the forecast from this long before it is due, to this long after.
const NEAR: Duration = Duration::from_millis(100);
const LONGEST_BURST: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    /// Who may speak for it, besides root.
    pub uid: Option<u32>,
    /// `None`: all the traffic that no other job has.
    pub scope: Option<JobScope>,
    /// Otherwise its name is whatever its user chose, and policies do not go by it.
    pub is_roots: bool,
    /// Otherwise another hint implied it, and it lasts while those keep coming.
    pub was_started: bool,
    pub weight: Option<Weight>,
    pub expires: Time,
    pub checkpoint: Option<Checkpoint>,
    pub(super) told: Told,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Told {
    /// With when it expires.
    pub phase: Option<(Phase, Time)>,
    burst: Option<Expected>,
    /// How many more false alarms are forgiven.
    credit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Expected {
    due: Time,
    bytes: u64,
    expires: Time,
    sent: u64,
}

impl Expected {
    fn has_begun(&self) -> bool {
        self.sent as f64 >= (self.bytes as f64 * BEGUN_SHARE).max(LEAST_BURST_BYTES)
    }
}

impl Job {
    pub fn phase(&self) -> Option<Phase> {
        self.told.phase.map(|(phase, _)| phase)
    }

    pub(super) fn announced(&self, now: Time) -> Option<Announced> {
        let burst =
            self.told.burst.filter(|burst| self.told.credit > 0 && burst.due - now <= NEAR)?;
        Some(Announced { due: (!burst.has_begun()).then_some(burst.due), bytes: burst.bytes })
    }

    pub(super) fn expects_bulk(&self) -> bool {
        self.checkpoint.is_some() || self.phase() == Some(Phase::Checkpoint)
    }
}

impl Told {
    /// `bytes` is 0 if it is not known.
    pub fn expect_burst(&mut self, now: Time, due: Time, bytes: u64, expires: Time) {
        self.drop_burst(now);
        self.burst = Some(Expected { due, bytes, expires, sent: 0 });
    }

    pub fn awaits_burst(&self) -> bool {
        self.burst.is_some()
    }

    pub fn advance(&mut self, now: Time, vip_bytes: u64) {
        self.phase.take_if(|&mut (_, expires)| expires <= now);
        let Some(burst) = &mut self.burst else { return };
        burst.sent = burst.sent.saturating_add(vip_bytes);
        let has_ended = burst.has_begun() && burst.sent as f64 >= burst.bytes as f64 * ENDED_SHARE;
        let is_overdue = now - burst.due > if burst.has_begun() { LONGEST_BURST } else { NEAR };
        if has_ended || is_overdue || burst.expires <= now {
            self.drop_burst(now);
        }
    }

    fn drop_burst(&mut self, now: Time) {
        match self.burst.take() {
            Some(burst) if burst.has_begun() => self.credit = MOST_FALSE_ALARMS,
            Some(burst) if burst.due - now <= NEAR => self.credit = self.credit.saturating_sub(1),
            _ => {}
        }
    }
}
