//! The flow table, and the ring buffer that tells of changes in it.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, unbounded};
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};

use super::intf::{self, bytes_of, flow_news, from_bytes};
use super::mapped::MappedArray;
use super::sys::each_entry;
use super::sys::{ProgramInfo, program_info};
use super::{Flow, JobTie, Skb, test_run};
use crate::control::Time;
use crate::policy::{Lane, PerLane};

/// How long an entry outlives its last packet.
const CLOSED_LIFE: Duration = Duration::from_secs(10);
const OPEN_LIFE: Duration = Duration::from_secs(120);
/// A job's connections are silent through a long checkpoint or evaluation.
const VIP_LIFE: Duration = Duration::from_secs(3600);

pub type FlowCounts = PerLane<u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Lane,
    Collective,
    OwnerWanted,
    /// A new connection takes the flow's ports. Only a replay is told.
    Replaced,
}

impl News {
    fn from(news: u32) -> Self {
        match flow_news(news) {
            flow_news::NEWS_COLLECTIVE => Self::Collective,
            flow_news::NEWS_OWNER_WANTED => Self::OwnerWanted,
            flow_news::NEWS_REPLACED => Self::Replaced,
            _ => Self::Lane,
        }
    }
}

/// What a flow's owner means for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnerAnswer {
    /// The index and lane of the first rule that names an owner and matches.
    pub rule: Option<(usize, Lane)>,
    pub is_trusted: bool,
    pub job_tie: JobTie,
    /// The slot of the job that its socket is in.
    pub job: u8,
    /// Otherwise the flow asks again.
    pub is_final: bool,
}

pub struct FlowEvents {
    ring: RingBuffer<'static>,
    read: Receiver<(News, Flow)>,
}

impl FlowEvents {
    const BATCH: usize = 1024;

    pub(super) fn new(map: &MapHandle) -> Result<Self> {
        let (sender, read) = unbounded();
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |record| {
            if let Some(event) = from_bytes::<intf::flow_event>(record) {
                let _ = sender.send((News::from(event.news), event.into()));
            }
            // Hands control back, or a flood would be read for ever.
            if sender.len() < Self::BATCH { 0 } else { -libc::EINTR }
        })?;
        Ok(Self { ring: builder.build()?, read })
    }

    pub fn poll(&self, timeout: Duration) -> Result<Vec<(News, Flow)>> {
        match self.ring.poll(timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                Err(error).context("cannot read flow events")
            }
            _ => Ok(self.read.try_iter().collect()),
        }
    }
}

pub struct FlowTable {
    pub(super) flows: MapHandle,
    pub(super) server_names: MapHandle,
    pub(super) shared: MappedArray<intf::shared>,
    pub(super) answer: OwnedFd,
}

impl FlowTable {
    /// Of the program that writes the daemon's answers into flows.
    pub fn program_info(&self) -> Result<ProgramInfo> {
        Ok(program_info(self.answer.as_fd())?)
    }

    /// Counts the entries of a table that an earlier run left, before our programs add to it.
    pub fn recount(&self) -> Result<()> {
        let mut count = 0;
        self.each(|_, _| count += 1)?;
        self.count().store(count, Relaxed);
        Ok(())
    }

    /// Removes the flows that have ended. Counts the rest, and shows each to `kept`.
    pub fn sweep(&self, now: Time, mut kept: impl FnMut(Flow)) -> Result<FlowCounts> {
        let mut counts = FlowCounts::default();
        self.each(|key, entry| {
            let flow = Flow::new(*key, entry);
            let life = match flow.lane() {
                _ if flow.is_closed() => CLOSED_LIFE,
                Lane::Vip => VIP_LIFE,
                _ => OPEN_LIFE,
            };
            if now - Time::from_nanos(entry.last_seen_ns) <= life || entry.last_seen_ns == 0 {
                counts[flow.lane()] += u64::from(!flow.is_closed());
                kept(flow);
            } else if self.flows.delete(bytes_of(key)).is_ok() {
                self.count().fetch_sub(1, Relaxed);
            }
        })?;
        Ok(counts)
    }

    pub fn select(&self, wanted: impl Fn(&Flow) -> bool) -> Result<Vec<Flow>> {
        let mut flows = Vec::new();
        self.each(|key, entry| flows.extend(Some(Flow::new(*key, entry)).filter(&wanted)))?;
        Ok(flows)
    }

    /// Only the names of recent connections are kept.
    pub fn server_name(&self, flow: &Flow) -> Option<String> {
        let key = (flow.facts.has_name != 0).then(|| bytes_of(&flow.key))?;
        let name: intf::server_name =
            from_bytes(&self.server_names.lookup(key, MapFlags::ANY).ok()??)?;
        let text = String::from_utf8_lossy(&name.text[..name.len.into()]);
        (name.born_ns == flow.facts.born_ns).then(|| text.into())
    }

    /// Applies the rules in force, as the flow's next packet would. `owner` counts only if it was
    /// worked out for their `generation`.
    pub fn update(&self, flow: &Flow, generation: u32, owner: Option<OwnerAnswer>) -> Result<()> {
        let OwnerAnswer { rule, is_trusted, job_tie, job, is_final } = owner.unwrap_or_default();
        let answer = intf::owner_answer {
            key: flow.key,
            generation,
            born_ns: flow.facts.born_ns,
            mark: flow.subject().mark,
            dscp: flow.subject().dscp.0,
            rule: rule.map_or(0, |(index, _)| index as u32 + 1),
            lane: rule.map_or(0, |(_, lane)| lane as u8),
            is_trusted: is_trusted.into(),
            job_tie: job_tie as u8,
            job,
            is_final: is_final.into(),
            has_owner: owner.is_some().into(),
            ..Default::default()
        };
        let ran = test_run(self.answer.as_fd(), bytes_of(&answer), Some(&mut Skb::default()));
        ran.map(drop).context("cannot update a flow")
    }

    fn each(&self, each: impl FnMut(&intf::flow_key, &intf::flow)) -> Result<()> {
        each_entry(&self.flows, each).context("cannot read the flow table")
    }

    fn count(&self) -> &AtomicU64 {
        self.shared.atomic_u64(0, offset_of!(intf::shared, flow_count))
    }
}
