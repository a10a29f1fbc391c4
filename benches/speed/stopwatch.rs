//! Times the programs as they ship, on the real clock, with `test_run`.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use viplane::control::Time;
use viplane::datapath::{Hook, ShaperKind, Skb, test_run_repeatedly};
use viplane::lab::baseline::Yardsticks;
use viplane::policy::{Direction, Lane, Rate};

use crate::frame::Frame;
use crate::rig::{Rig, TC_NEXT, XDP_PASS};

pub const BULK_PORT: u16 = 2049;
pub const FIRST_PEER: Ipv4Addr = Ipv4Addr::new(11, 0, 0, 0);
pub const CEILING: Rate = Rate::mbit(100_000);
pub const GSO_BYTES: u32 = 65_000;
/// After these a flow is known: see classify.h.
const FIRST_PACKETS: u32 = 300;
const MOST_FIRST_PACKETS: u32 = 200_000;
/// They are sent before the backlog has drained.
const PACKETS: u32 = 20_000;
const GSO_PACKETS_OF_BACKLOG: u32 = 2000;

/// The link is four times as fast as bulk's ceiling.
pub fn config(rules: &str) -> String {
    let (link, ceiling) = (4 * CEILING.bps(), CEILING.bps());
    let lanes = format!("[lanes.bulk]\nfloor = '0%'\nceiling = '{ceiling}bit'");
    format!("link_rate = '{link}bit'\n{lanes}\n{rules}")
}

pub fn rig(shaper: ShaperKind) -> Rig {
    Rig::on_real_clock(shaper, &config(""))
}

pub fn full_segment(peer: &str) -> Frame {
    Frame::to(peer).carrying(vec![0xc5; 1460])
}

fn bytes_at(hook: Hook, outward: &Frame) -> Vec<u8> {
    if hook == Hook::Egress { outward.bytes() } else { outward.reversed().bytes() }
}

/// Nanoseconds for each packet, with the loop of `test_run` itself, and the last stamp.
pub fn time(
    program: BorrowedFd<'_>,
    hook: Hook,
    frame: &[u8],
    wire_len: u32,
    packets: u32,
) -> Result<(f64, Time)> {
    let mut skb = Skb { wire_len, ..Skb::default() };
    let ran =
        test_run_repeatedly(program, frame, (hook != Hook::Xdp).then_some(&mut skb), packets)?;
    let passed = if hook == Hook::Xdp { XDP_PASS } else { TC_NEXT };
    ensure!(ran.verdict == passed, "the program's verdict was {}", ran.verdict);
    Ok((ran.duration.as_nanos() as f64, Time::from_nanos(skb.tstamp)))
}

/// Leaves no flow, no queue and no burst, and a fresh lease.
pub fn clear(rig: &mut Rig) -> Result<()> {
    rig.tables.flows()?.sweep(rig.now + Duration::from_secs(86_400), drop)?;
    let events = rig.tables.events()?;
    while !events.poll(Duration::ZERO)?.is_empty() {}
    rig.catch_up();
    let burst = rig.programs.schedules.latest_burst(Direction::Egress).map(|burst| burst.end);
    let quiet = burst.unwrap_or_default() + rig.plans.egress.burst_quiet;
    sleep(rig.programs.schedules.booked_until(Lane::Bulk).max(quiet) - rig.now);
    rig.catch_up();
    Ok(())
}

/// Books 10 ms of bulk's ceiling, so that what follows has to be stamped. Returns the last stamp.
pub fn queue_up(rig: &Rig) -> Result<Time> {
    let frame = full_segment(&format!("10.9.0.1:{BULK_PORT}")).bytes();
    let egress = rig.programs.fd(Hook::Egress)?;
    Ok(time(egress, Hook::Egress, &frame, GSO_BYTES, GSO_PACKETS_OF_BACKLOG)?.1)
}

/// Fails unless all that `work` sends is counted in `lane`, so that no figure is of another path.
pub fn all_in<T>(rig: &Rig, lane: Lane, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = rig.totals();
    let result = work()?;
    let new = rig.totals().since(&before);
    for (direction, other) in Direction::ALL.into_iter().flat_map(|way| Lane::ALL.map(|l| (way, l)))
    {
        let counted = new.lanes[direction][other];
        ensure!(other == lane || counted.packets == 0, "packets went to {other}, not {lane}");
        ensure!(counted.dropped == 0, "packets were dropped");
    }
    let counters = new.counters;
    ensure!(counters.lease_expired + counters.flow_table_full == 0, "{counters:?}");
    Ok(result)
}

/// Segments to `peers` flows in turn, from `FIRST_PEER` on.
#[derive(Clone, Copy)]
pub struct Train<'a> {
    pub hook: Hook,
    pub first: &'a Frame,
    pub wire_len: u32,
    pub peers: u32,
    pub packets: u32,
}

impl<'a> Train<'a> {
    pub fn of_one_flow(hook: Hook, first: &'a Frame) -> Self {
        Self { hook, first, wire_len: 0, peers: 1, packets: PACKETS }
    }

    /// Nanoseconds for each packet. What the rotor costs is measured too, and taken off.
    pub fn time(&self, yardsticks: &mut Yardsticks, program: BorrowedFd<'_>) -> Result<f64> {
        let frame = bytes_at(self.hook, self.first);
        let once = |program: BorrowedFd<'_>| {
            anyhow::Ok(time(program, self.hook, &frame, self.wire_len, self.packets)?.0)
        };
        let empty = yardsticks.empty(self.hook).try_clone_to_owned()?;
        let mut turning = |next| once(yardsticks.rotor(self.hook, next, FIRST_PEER, self.peers)?);
        Ok(turning(program)? - turning(empty.as_fd())? + once(empty.as_fd())?)
    }

    /// The same, once the flows have sent their first packets, or very many have sent a few.
    pub fn time_when_known(
        &self,
        yardsticks: &mut Yardsticks,
        program: BorrowedFd<'_>,
    ) -> Result<f64> {
        let packets = (FIRST_PACKETS * self.peers).min(MOST_FIRST_PACKETS);
        Self { packets, ..*self }.time(yardsticks, program)?;
        let rounds = packets.div_ceil(self.peers);
        let seq = self.first.seq + rounds * self.first.payload.len() as u32;
        Train { first: &Frame { seq, ..self.first.clone() }, ..*self }.time(yardsticks, program)
    }
}
