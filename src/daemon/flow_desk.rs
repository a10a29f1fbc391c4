//! Keeps the flow table in step with the rules and the owners, and lists it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;

use super::{locked, now};
use crate::control::Time;
use crate::datapath::{Cause, Flow, FlowCounts, FlowId, FlowTable};
use crate::host::Device;
use crate::owners;
use crate::policy::{Editions, Lane, PerDirection, Rate, Rule};
use crate::report::{FlowEnds, FlowFilter, FlowList, FlowReport, Verdict};

/// A flow that has sent less is not worth the memory, and its rate is taken over its whole life.
const RATED_BYTES: u64 = 64 * 1024;
const TIMED_FLOWS: usize = 15;

#[derive(Default)]
struct Sweep {
    at: Time,
    counts: FlowCounts,
    bulk_rtt: Option<Duration>,
    bytes: HashMap<(FlowId, Time), PerDirection<u64>>,
}

pub struct FlowDesk {
    pub table: FlowTable,
    ifaces: Mutex<HashMap<u32, String>>,
    /// When each rule, by its name, last had a flow.
    matched: Mutex<HashMap<String, Time>>,
    /// The last but one, then the last.
    sweeps: Mutex<[Sweep; 2]>,
}

impl FlowDesk {
    pub fn new(table: FlowTable) -> Self {
        Self {
            table,
            ifaces: Mutex::default(),
            matched: Mutex::default(),
            sweeps: Mutex::default(),
        }
    }

    pub fn name_devices(&self, devices: &[Device]) {
        *locked(&self.ifaces) =
            devices.iter().map(|device| (device.index, device.name.clone())).collect();
    }

    pub fn note_match(&self, cause: Cause, editions: &Editions) {
        let Cause::Rule { index, generation } = cause else { return };
        let name = editions
            .of(generation)
            .and_then(|classifier| classifier.rules.rules.get(index)?.name.clone());
        locked(&self.matched).extend(name.map(|name| (name, now())));
    }

    pub fn matched_ago_s(&self, rule: &Rule) -> Option<u64> {
        locked(&self.matched).get(rule.name.as_ref()?).map(|&at| (now() - at).as_secs())
    }

    fn forget_removed_rules(&self, rules: &[Rule]) {
        let mut matched = locked(&self.matched);
        if matched.len() > rules.len() {
            let names: HashSet<&String> = rules.iter().flat_map(|rule| &rule.name).collect();
            matched.retain(|name, _| names.contains(name));
        }
    }

    /// As of the last sweep.
    pub fn counts(&self) -> FlowCounts {
        locked(&self.sweeps)[1].counts
    }

    /// The median base round trip of some bulk flows, as of the last sweep.
    pub fn bulk_rtt(&self) -> Option<Duration> {
        locked(&self.sweeps)[1].bulk_rtt
    }

    pub fn sweep(&self, editions: &Editions) -> Result<()> {
        let (at, mut bytes, mut causes) = (now(), HashMap::new(), HashSet::new());
        let mut rtts = Vec::new();
        let counts = self.table.sweep(at, |flow| {
            if flow.lane() == Lane::Bulk && !flow.is_closed() && rtts.len() < TIMED_FLOWS {
                rtts.push(self.table.base_rtt(&flow));
            }
            causes.insert(flow.cause());
            if flow.bytes.egress + flow.bytes.ingress >= RATED_BYTES {
                bytes.insert((flow.id(), flow.born()), flow.bytes);
            }
        })?;
        causes.into_iter().for_each(|cause| self.note_match(cause, editions));
        self.forget_removed_rules(&editions.latest().1.rules.rules);
        let mut rtts: Vec<Duration> = rtts.into_iter().flatten().collect();
        rtts.sort();
        let bulk_rtt = rtts.get(rtts.len() / 2).copied();
        let mut sweeps = locked(&self.sweeps);
        sweeps[0] = std::mem::replace(&mut sweeps[1], Sweep { at, counts, bulk_rtt, bytes });
        Ok(())
    }

    /// A flow follows new rules at its next packet. This moves those that are silent.
    pub fn follow_rules(&self, editions: &Editions) -> Result<()> {
        let (generation, classifier) = editions.latest();
        let is_behind = |flow: &Flow| flow.generation() != generation && !flow.is_closed();
        let behind = self.table.select(is_behind)?;
        if behind.is_empty() || !classifier.names_owners() {
            return behind.iter().try_for_each(|flow| self.table.update(flow, generation, None));
        }
        owners::tell(&self.table, editions.latest(), &behind, &owners::find(&behind))
    }

    pub fn ends(&self, flow: &Flow) -> FlowEnds {
        FlowEnds::of(flow, locked(&self.ifaces).get(&flow.ifindex()).map_or("", String::as_str))
    }

    pub fn verdict(&self, flow: &Flow, editions: &Editions) -> Verdict {
        Verdict::of(flow, editions, self.table.server_name(flow))
    }

    pub fn list(
        &self,
        filter: &FlowFilter,
        explains: bool,
        editions: &Editions,
        job_name: impl Fn(u8) -> Option<String>,
    ) -> Result<FlowList> {
        self.follow_rules(editions)?;
        let mut flows = self.table.select(|flow| filter.admits(flow))?;
        let (total, at) = (flows.len(), now());
        flows.sort_by_cached_key(|flow| {
            let (bytes, span) = self.recent(flow, at);
            std::cmp::Reverse(Rate::of(bytes.egress + bytes.ingress, span))
        });
        flows.truncate(filter.limit.unwrap_or(total));

        let report = |(flow, found): (&Flow, owners::Found)| {
            let (ends, verdict) = (self.ends(flow), self.verdict(flow, editions));
            let mut report =
                FlowReport::new(flow, ends, verdict, found.owner, self.recent(flow, at));
            report.job = flow.job.and_then(&job_name);
            if explains {
                report.explain(flow, editions);
            }
            report
        };
        Ok(FlowList {
            v: 1,
            total,
            flows: flows.iter().zip(owners::find(&flows)).map(report).collect(),
        })
    }

    /// What the flow has sent lately, and in what time.
    fn recent(&self, flow: &Flow, at: Time) -> (PerDirection<u64>, Duration) {
        let earlier = &locked(&self.sweeps)[0];
        match earlier.bytes.get(&(flow.id(), flow.born())) {
            Some(then) => (
                PerDirection::from_fn(|way| flow.bytes[way].saturating_sub(then[way])),
                at - earlier.at,
            ),
            None => (flow.bytes, (at - flow.born()).max(Duration::from_secs(1))),
        }
    }
}
