//! The flow table, and the ring buffer that says when a flow changes lane.

use std::mem::offset_of;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, unbounded};
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};
use serde::Serialize;

use super::intf::{self, from_bytes, lane_from, reason};
use super::mapped::MappedArray;
use crate::control::Time;
use crate::policy::{Lane, PerLane, Protocol};

/// How long an entry outlives its last packet.
const CLOSED_LIFE: Duration = Duration::from_secs(10);
const OPEN_LIFE: Duration = Duration::from_secs(120);
/// A job's connections are silent through a long checkpoint or evaluation.
const VIP_LIFE: Duration = Duration::from_secs(3600);
const SWEEP_BATCH: u32 = 1024;

pub type FlowCounts = PerLane<u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowId {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub protocol: Protocol,
}

/// Why a flow is in its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Default,
    Rule,
    Gloo,
    Heavy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowEvent {
    pub flow: FlowId,
    pub ifindex: u32,
    pub lane: Lane,
    pub cause: Cause,
    /// The matching rule's index, and the generation of the rules that it counts in.
    pub rule: Option<usize>,
    pub rule_generation: u32,
}

impl From<intf::flow_event> for FlowEvent {
    fn from(event: intf::flow_event) -> Self {
        let end = |words: [u32; 4], port| {
            let bytes: [u8; 16] = std::array::from_fn(|i| words[i / 4].to_ne_bytes()[i % 4]);
            SocketAddr::new(Ipv6Addr::from(bytes).to_canonical(), port)
        };
        let key = event.key;
        Self {
            flow: FlowId {
                local: end(key.local, key.local_port),
                remote: end(key.remote, key.remote_port),
                protocol: Protocol(key.protocol),
            },
            ifindex: event.ifindex,
            lane: lane_from(event.lane),
            cause: match reason(event.reason.into()) {
                reason::REASON_RULE => Cause::Rule,
                reason::REASON_GLOO => Cause::Gloo,
                reason::REASON_HEAVY => Cause::Heavy,
                _ => Cause::Default,
            },
            rule: (event.rule as usize).checked_sub(1),
            rule_generation: event.rule_generation,
        }
    }
}

pub struct FlowEvents {
    ring: RingBuffer<'static>,
    read: Receiver<FlowEvent>,
}

impl FlowEvents {
    const BATCH: usize = 1024;

    pub(super) fn new(map: &MapHandle) -> Result<Self> {
        let (sender, read) = unbounded();
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |record| {
            let event = from_bytes::<intf::flow_event>(record);
            let _ = event.map(|event| sender.send(event.into()));
            // Hands control back, or a flood would be read for ever.
            if sender.len() < Self::BATCH { 0 } else { -libc::EINTR }
        })?;
        Ok(Self { ring: builder.build()?, read })
    }

    pub fn poll(&self, timeout: Duration) -> Result<Vec<FlowEvent>> {
        match self.ring.poll(timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                Err(error).context("cannot read flow events")
            }
            _ => Ok(self.read.try_iter().collect()),
        }
    }
}

pub struct FlowTable {
    flows: MapHandle,
    shared: MappedArray<intf::shared>,
}

impl FlowTable {
    pub(super) fn new(flows: MapHandle, shared: MappedArray<intf::shared>) -> Self {
        Self { flows, shared }
    }

    /// Counts the entries of a table that an earlier run left, before our programs add to it.
    pub fn recount(&self) -> Result<()> {
        self.count().store(self.entries()?.count() as u64, Relaxed);
        Ok(())
    }

    /// Removes the flows that have ended, and counts the rest.
    pub fn sweep(&self, now: Time) -> Result<FlowCounts> {
        let mut counts = FlowCounts::default();
        for (key, flow) in self.entries()? {
            let lane = lane_from(flow.lane);
            let life = match lane {
                _ if flow.closed != 0 => CLOSED_LIFE,
                Lane::Vip => VIP_LIFE,
                _ => OPEN_LIFE,
            };
            if now - Time::from_nanos(flow.last_seen_ns) <= life || flow.last_seen_ns == 0 {
                counts[lane] += u64::from(flow.closed == 0);
            } else if self.flows.delete(&key).is_ok() {
                self.count().fetch_sub(1, Relaxed);
            }
        }
        Ok(counts)
    }

    fn entries(&self) -> Result<impl Iterator<Item = (Vec<u8>, intf::flow)>> {
        let entries = self.flows.lookup_batch(SWEEP_BATCH, MapFlags::ANY, MapFlags::ANY);
        let entries = entries.context("cannot read the flow table")?;
        Ok(entries.filter_map(|(key, value)| Some((key, from_bytes(&value)?))))
    }

    fn count(&self) -> &AtomicU64 {
        self.shared.atomic_u64(0, offset_of!(intf::shared, flow_count))
    }
}
