//! A node and a storage server across a bottleneck, for a case to add to.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use viplane::lab::{Daemon, Fabric, Host, Link, Side, Transfer};
use viplane::policy::Rate;

use crate::figures::Setting;

pub const STREAMS: usize = 8;
pub const MEASURED: Duration = Duration::from_millis(2200);
/// What TCP over IPv4 delivers of a full frame.
const PAYLOAD_SHARE: f64 = 1448.0 / 1514.0;

pub struct Rig {
    pub fabric: Fabric,
    pub rate: Rate,
    pub node: Host,
    pub storage: Host,
}

impl Rig {
    pub fn new(Setting { in_guest, congestion }: Setting) -> Result<Self> {
        let rate = Rate::mbit(if in_guest { 500 } else { 1000 });
        let link = Link { rate, buffer_bytes: 1_500_000, congestion: Some(congestion) };
        let mut fabric = Fabric::new(link)?;
        let (node, storage) = (fabric.add_host(Side::Near)?, fabric.add_host(Side::Far)?);
        Ok(Self { fabric, rate, node, storage })
    }

    pub fn viplane(&self, host: &Host, stated: Option<Rate>, config: &str) -> Result<Daemon> {
        Daemon::configured(Path::new(env!("CARGO_BIN_EXE_viplane")), host, stated, config, &[])
    }

    pub fn checkpoint(&self, from: &Host) -> Result<Transfer> {
        Transfer::start(from, &self.storage, 0, STREAMS)
    }

    /// Each transfer's share of the link, as the wire counts it, after `settle` seconds.
    pub fn shares<const N: usize>(&self, transfers: [&Transfer; N], settle: f64) -> [f64; N] {
        sleep(Duration::from_secs_f64(settle));
        let (before, started) = (transfers.map(Transfer::received_bytes), Instant::now());
        sleep(MEASURED);
        std::array::from_fn(|index| {
            let bytes = transfers[index].received_bytes() - before[index];
            Rate::of(bytes, started.elapsed()).share_of(self.rate) / PAYLOAD_SHARE
        })
    }
}
