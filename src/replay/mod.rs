//! Runs a capture through the real programs, attached to nothing and on the capture's own clock.

mod capture;
mod sides;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::control::Time;
use crate::datapath::{
    Flow, FlowEvents, FlowTable, Hook, LoadOptions, News, Programs, ShaperKind, Skb, test_run,
};
use crate::owners::{self, Found};
use crate::policy::{Config, Direction, Editions, PerDirection, Rule};
use crate::report::{FlowEnds, FlowFilter, FlowList, FlowReport, Verdict};
pub use capture::Capture;
use capture::Packet;
use sides::Sides;

/// Long enough after the clock's start that nothing seems to have just happened.
const START: Time = Time::from_nanos(1_000_000_000_000);
/// The kernel runs a program on less than a page, and on a wire length of at most 64 KiB.
const MOST_FRAME_BYTES: usize = 3600;
const MOST_WIRE_BYTES: u32 = 65_536;

pub struct Replayed {
    pub flows: FlowList,
    /// What the reader should know of how far the result holds.
    pub notes: Vec<String>,
    /// Why the capture was not read to its end.
    pub damage: Option<String>,
}

struct Replay {
    programs: Programs,
    table: FlowTable,
    ring: FlowEvents,
    editions: Editions,
    sides: Sides,
    /// Connections whose ports a later one has taken.
    replaced: Vec<Flow>,
    first_stamp: Option<Duration>,
    now: Time,
    refused: u64,
}

/// `local` holds the addresses of the node that the capture was taken on.
pub fn replay(
    capture: Capture<impl Read + Send>,
    config: &Config,
    local: Vec<IpNet>,
    filter: &FlowFilter,
) -> Result<Replayed> {
    let mut replay = Replay::new(config, local)?;
    let damage = capture.each_packet(|packet| replay.run(packet))?;

    let mut flows = replay.table.select(|flow| filter.admits(flow))?;
    flows.extend(replay.replaced.iter().filter(|flow| filter.admits(flow)));
    flows.sort_by_key(|flow| {
        (std::cmp::Reverse(flow.bytes.egress + flow.bytes.ingress), flow.born())
    });
    let total = flows.len();
    flows.truncate(filter.limit.unwrap_or(total));
    let flows = flows.iter().map(|flow| replay.report(flow)).collect();
    Ok(Replayed { flows: FlowList { v: 1, total, flows }, notes: replay.notes()?, damage })
}

impl Replay {
    fn new(config: &Config, local: Vec<IpNet>) -> Result<Self> {
        let options =
            LoadOptions { manual_clock: true, ..LoadOptions::unattached(ShaperKind::None) };
        let (programs, tables) = Programs::load(&options, None)?;
        programs.schedules.set_fallback(&PerDirection::default(), config.link_rate);
        let mut rules = tables.rules()?;
        let editions = Editions::new(rules.next_generation(), Arc::new(config.classifier.clone()));
        rules.install(&config.classifier)?;
        Ok(Self {
            programs,
            table: tables.flows()?,
            ring: tables.events()?,
            editions,
            sides: Sides::new(local),
            replaced: Vec::new(),
            first_stamp: None,
            now: START,
            refused: 0,
        })
    }

    fn run(&mut self, packet: Packet) -> Result<()> {
        let first = *self.first_stamp.get_or_insert(packet.stamp);
        self.now = self.now.max(
            START + packet.stamp.saturating_sub(first).min(Duration::from_secs(u32::MAX.into())),
        );
        self.programs.set_clock(self.now);

        let hook = match self.sides.direction(&packet) {
            Direction::Egress => Hook::Egress,
            Direction::Ingress => Hook::Ingress,
        };
        let frame = &packet.frame[..packet.frame.len().min(MOST_FRAME_BYTES)];
        let wire_len = packet.wire_bytes.clamp(frame.len() as u32, MOST_WIRE_BYTES);
        match test_run(
            self.programs.fd(hook)?,
            frame,
            Some(&mut Skb { wire_len, ..Skb::default() }),
        ) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => self.refused += 1,
            ran => drop(ran.context("cannot run the programs")?),
        }

        for (news, flow) in self.ring.poll(Duration::ZERO)? {
            match news {
                News::OwnerWanted => {
                    owners::tell(
                        &self.table,
                        self.editions.latest(),
                        &[flow],
                        &[Found::nobody(&flow)],
                    )?;
                }
                News::Replaced => self.replaced.push(flow),
                News::Lane | News::Collective => {}
            }
        }
        Ok(())
    }

    fn report(&self, flow: &Flow) -> FlowReport {
        let verdict = Verdict::of(flow, &self.editions, self.table.server_name(flow));
        let recent = (flow.bytes, (self.now - flow.born()).max(Duration::from_millis(1)));
        let mut report = FlowReport::new(flow, FlowEnds::of(flow, ""), verdict, None, recent);
        report.explain(flow, &self.editions);
        report
    }

    fn notes(&self) -> Result<Vec<String>> {
        let (counters, classifier) = (self.programs.totals()?.counters, self.editions.latest().1);
        let (cut, unplaced) = (counters.malformed + self.refused, counters.flow_table_full);
        let names_marks = classifier.rules.rules.iter().any(|rule: &Rule| !rule.mark.is_empty());
        let notes = [
            self.sides
                .guess()
                .map(|local| format!("took {local} for this node; --local says otherwise")),
            (classifier.names_owners() || names_marks).then(|| {
                "a capture holds no owners and no marks, so conditions on them match nothing".into()
            }),
            (cut > 0)
                .then(|| format!("{cut} packets were malformed, or cut off within their headers")),
            (unplaced > 0)
                .then(|| format!("{unplaced} packets found the flow table full, and are left out")),
        ];
        Ok(notes.into_iter().flatten().collect())
    }
}
