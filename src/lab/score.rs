//! How a run is measured.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Netns;
use crate::host::qdisc::{self, Stats};
use crate::host::{Device, Netlink};
use crate::policy::Rate;
use crate::report::millis;

/// Reads a bottleneck's own statistics. A device's would count a GSO packet's headers once.
pub struct LinkMeter {
    netlink: Netlink,
    device: u32,
    rate: Rate,
    start: (Instant, Stats),
}

impl LinkMeter {
    pub fn start(router: &Netns, device: &str, rate: Rate) -> Result<Self> {
        let mut netlink = router.enter(Netlink::open)?;
        let device = Device::named(&mut netlink, device)?.index;
        let mut meter = Self { netlink, device, rate, start: (Instant::now(), Stats::default()) };
        meter.restart()?;
        Ok(meter)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.start = self.read()?;
        Ok(())
    }

    pub fn rate(&mut self) -> Result<Rate> {
        let (now, stats) = self.read()?;
        Ok(Rate::of(stats.sent_bytes - self.start.1.sent_bytes, now - self.start.0))
    }

    pub fn link_use(&mut self) -> Result<f64> {
        Ok(self.rate()?.share_of(self.rate))
    }

    pub fn drops(&mut self) -> Result<u64> {
        Ok(self.read()?.1.drops - self.start.1.drops)
    }

    fn read(&mut self) -> Result<(Instant, Stats)> {
        let root =
            qdisc::root(&mut self.netlink, self.device)?.context("the bottleneck is gone")?;
        Ok((Instant::now(), root.stats))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub count: usize,
    pub median_ms: f64,
    pub p95_ms: f64,
}

impl Spread {
    pub fn of(mut times: Vec<Duration>) -> Result<Self> {
        times.sort();
        let last = times.len().checked_sub(1).context("nothing was measured")?;
        let at = |share: f64| millis(times[(last as f64 * share).round() as usize]);
        Ok(Self { count: times.len(), median_ms: at(0.5), p95_ms: at(0.95) })
    }
}
