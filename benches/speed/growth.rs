//! The egress program's time, as the rules and the flows grow.

use std::net::Ipv4Addr;

use anyhow::Result;
use viplane::datapath::{Hook, LEASE, ShaperKind};
use viplane::lab::baseline::Yardsticks;
use viplane::policy::{Lane, PerLane};

use crate::figures::Figures;
use crate::frame::{Frame, SYN};
use crate::rounds::medians;
use crate::stopwatch::{
    self, BULK_PORT, CEILING, FIRST_PEER, Train, all_in, clear, full_segment, queue_up,
};

const PORT: u16 = 10_000;
const PEERS: u32 = 10_000;
const MOST_FLOWS: u32 = 100_000;

pub fn run() -> Result<Figures> {
    let mut yardsticks = Yardsticks::load(BULK_PORT, CEILING)?;
    let mut figures = by_rules(&mut yardsticks)?;
    figures.extend(by_flows(&mut yardsticks)?);
    Ok(figures)
}

/// They put every peer's flow in the bulk lane: each names a prefix of its own, as short as need be.
fn rules(count: u32) -> String {
    let host_bits = PEERS.div_ceil(count).next_power_of_two().ilog2();
    let rule = |number: u32| {
        let peer = Ipv4Addr::from(u32::from(FIRST_PEER) + (number << host_bits));
        format!("[[rule]]\nlane = 'bulk'\npeer = '{peer}/{}'\nport = {PORT}\n", 32 - host_bits)
    };
    (0..count).map(rule).collect()
}

fn by_rules(yardsticks: &mut Yardsticks) -> Result<Figures> {
    // One copy of the programs, so that only the rules differ and not where its code lies.
    let mut rig = stopwatch::rig(ShaperKind::Edt);
    let known = full_segment(&format!("{FIRST_PEER}:{PORT}"));
    let syn = Frame { flags: SYN, payload: Vec::new(), ..known.clone() };
    let mut with = |count| {
        rig.configure(&stopwatch::config(&rules(count)));
        medians(5, || {
            clear(&mut rig)?;
            let program = rig.programs.fd(Hook::Egress)?;
            all_in(&rig, Lane::Bulk, || {
                let of_one = |frame| Train::of_one_flow(Hook::Egress, frame);
                let new = Train { peers: PEERS, packets: PEERS, ..of_one(&syn) };
                let new = new.time(yardsticks, program)?;
                queue_up(&rig)?;
                let known = of_one(&known).time_when_known(yardsticks, program)?;
                Ok(vec![
                    (format!("ns: known flow, {count} rules"), known),
                    (format!("ns: new flow, {count} rules"), new),
                ])
            })
        })
    };
    medians(5, || {
        let (one, hundred, most) = (with(1)?, with(100)?, with(10_000)?);
        let ratios = vec![
            ("10,000 rules over 1: known flow (≤ 1.05)".into(), most[0].1 / one[0].1),
            ("10,000 rules over 1: new flow (≤ 3)".into(), most[1].1 / one[1].1),
        ];
        Ok([one, hundred, most, ratios].concat())
    })
}

/// The worst case: no flow sends twice until all have sent once. Thousands then miss the caches, and
/// each of their packets is the first of its millisecond, and is examined in full.
fn by_flows(yardsticks: &mut Yardsticks) -> Result<Figures> {
    let mut rig = stopwatch::rig(ShaperKind::Edt);
    let first = &full_segment(&format!("{FIRST_PEER}:{BULK_PORT}"));
    medians(5, || {
        let figure = |peers: u32| {
            clear(&mut rig)?;
            // Making so many flows can outlast a lease.
            rig.programs.schedules.publish(&rig.plans, rig.now + LEASE * 4, 0, &PerLane::default());
            let train =
                Train { hook: Hook::Egress, first, wire_len: 0, peers, packets: MOST_FLOWS };
            let program = rig.programs.fd(Hook::Egress)?;
            let nanos = all_in(&rig, Lane::Bulk, || train.time_when_known(yardsticks, program))?;
            Ok((format!("ns: {peers} flows in turn"), nanos))
        };
        [1, 100, 10_000, MOST_FLOWS].into_iter().map(figure).collect()
    })
}
