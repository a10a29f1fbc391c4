//! A flow, as events, `viplane flows` and `viplane explain` tell of it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{explanation, plain};
use crate::datapath::{Cause, Evidence, Flow, Tunnel, Volume};
use crate::policy::{Editions, Lane, Owner, PerDirection, Rate, Stack};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowEnds {
    pub iface: String,
    pub protocol: String,
    pub local_addr: IpAddr,
    pub local_port: u16,
    pub remote_addr: IpAddr,
    pub remote_port: u16,
    pub tunnel: Option<Tunnel>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub lane: Lane,
    pub reason: String,
    pub rule: Option<String>,
    /// What it was recognised as, whether or not that decides its lane.
    pub stack: Option<String>,
    pub evidence: Option<Evidence>,
    /// The number of the data packet, counted over both directions, that told.
    pub recognised_at: Option<u8>,
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowReport {
    #[serde(flatten)]
    pub ends: FlowEnds,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub collectives: Vec<String>,
    pub owner: Option<Owner>,
    #[serde(default)]
    pub job: Option<String>,
    /// Its peer's. 0 with no topology.
    #[serde(default)]
    pub tier: u8,
    pub bytes: PerDirection<u64>,
    pub rate_bps: PerDirection<Rate>,
    pub closed: bool,
    /// A heavy tunnel whose content cannot be seen.
    #[serde(default)]
    pub opaque: bool,
    /// The verdict's steps, in words. Only if they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub why: Vec<String>,
}

/// The busiest first.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowList {
    pub v: u32,
    /// How many there are, before any limit.
    pub total: usize,
    pub flows: Vec<FlowReport>,
}

impl FlowEnds {
    pub fn of(flow: &Flow, iface: &str) -> Self {
        let id = flow.id();
        Self {
            iface: iface.into(),
            protocol: id.protocol.to_string(),
            local_addr: id.local.ip(),
            local_port: id.local.port(),
            remote_addr: id.remote.ip(),
            remote_port: id.remote.port(),
            tunnel: flow.tunnel(),
        }
    }

    fn addresses(&self) -> [String; 2] {
        [(self.local_addr, self.local_port), (self.remote_addr, self.remote_port)].map(|end| {
            match end {
                (address, 0) => address.to_string(),
                _ => SocketAddr::from(end).to_string(),
            }
        })
    }
}

pub(super) fn stack_of<'a>(flow: &Flow, editions: &'a Editions) -> Option<&'a Stack> {
    let classifier = editions.of(flow.generation()).unwrap_or(editions.latest().1);
    classifier.stacks.get(flow.stack()?.0)
}

impl Verdict {
    pub fn of(flow: &Flow, editions: &Editions, server_name: Option<String>) -> Self {
        let stack = stack_of(flow, editions);
        let rule_name = |index, generation| {
            let rules: &[_] = &editions.of(generation)?.rules.rules;
            rules.get::<usize>(index)?.name.clone()
        };
        let (reason, rule) = match flow.cause() {
            Cause::Default => ("default", None),
            Cause::Heavy => ("heavy", None),
            Cause::Policy => ("policy", None),
            Cause::Rule { index, generation } => ("rule", rule_name(index, generation)),
            Cause::Stack => {
                (stack.filter(|stack| stack.is_built_in).map_or("signature", |s| &s.name), None)
            }
        };
        Self {
            lane: flow.lane(),
            reason: reason.into(),
            rule,
            stack: stack.map(|stack| stack.name.clone()),
            evidence: flow.stack().map(|(_, evidence)| evidence),
            recognised_at: stack.map(|_| flow.recognised_at()),
            server_name,
        }
    }

    fn short_reason(&self) -> String {
        match (&self.rule, &self.stack) {
            (Some(rule), _) => format!("rule {rule}"),
            (_, Some(stack)) if self.reason == "signature" => stack.clone(),
            _ => self.reason.clone(),
        }
    }
}

impl FlowReport {
    /// It has sent `recent` bytes in the last `span`.
    pub fn new(
        flow: &Flow,
        ends: FlowEnds,
        verdict: Verdict,
        owner: Option<Owner>,
        (recent, span): (PerDirection<u64>, Duration),
    ) -> Self {
        Self {
            ends,
            verdict,
            collectives: flow.collectives().map(Into::into).collect(),
            owner,
            job: None,
            tier: flow.tier(),
            bytes: flow.bytes,
            rate_bps: PerDirection::from_fn(|way| Rate::of(recent[way], span)),
            closed: flow.is_closed(),
            opaque: flow.volume() == Volume::Opaque,
            why: Vec::new(),
        }
    }

    pub fn explain(&mut self, flow: &Flow, editions: &Editions) {
        self.why = explanation::steps(self, flow, editions);
    }

    fn row(&self) -> [String; 8] {
        let [local, remote] = self.ends.addresses();
        let owner =
            self.owner.as_ref().map_or("-".into(), |owner| match (&owner.process, owner.pid) {
                (Some(name), Some(pid)) => format!("{name}[{pid}] uid {}", owner.uid),
                _ => format!("uid {}", owner.uid),
            });
        let rate = |rate: Rate| if self.closed { "closed".into() } else { rate.to_string() };
        [
            self.ends.protocol.clone(),
            local,
            remote,
            self.verdict.lane.to_string(),
            plain(&self.verdict.short_reason()),
            rate(self.rate_bps.egress),
            rate(self.rate_bps.ingress),
            plain(&owner),
        ]
    }
}

impl FlowList {
    pub fn explanations(&self) -> String {
        let one = |flow: &FlowReport| {
            let ([local, remote], Verdict { lane, .. }) = (flow.ends.addresses(), &flow.verdict);
            let (protocol, reason) = (&flow.ends.protocol, plain(&flow.verdict.short_reason()));
            let steps: String =
                flow.why.iter().map(|step| format!("  {}\n", plain(step))).collect();
            format!("{protocol} {local} <-> {remote}: {lane} ({reason})\n{steps}")
        };
        self.flows.iter().map(one).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for FlowList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = ["proto", "local", "remote", "lane", "reason", "out", "in", "owner"];
        super::write_table(f, titles, self.flows.iter().map(FlowReport::row))?;
        match self.total - self.flows.len() {
            0 => Ok(()),
            more => writeln!(f, "and {more} more"),
        }
    }
}
