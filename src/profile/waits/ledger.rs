//! Adds up charges, and turns them into graphs and a ranking.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Cause, Flow, Holder};
use crate::policy::Lane;
use crate::profile::graph::{Frame, FrameKind, Graph, Measure, NodeId, Tree};

const SECOND_NS: u64 = 1_000_000_000;
/// Later charges lose their flow and their waker's stack, and keep their cause.
const MAX_CHARGES: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Book {
    /// Of any thread.
    Time,
    /// Of this thread, if it turns out to count.
    Waits(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub book: Book,
    pub stack: NodeId,
    /// At the end of the chain. `None`: the thread ran.
    pub cause: Option<Cause>,
    /// The chain led through a data loader.
    pub is_loading: bool,
    /// A collective, or a GPU's work.
    pub what: Option<Arc<str>>,
    pub flow: Option<Flow>,
    /// The stack at the end of the chain, or the one that launched the work.
    pub via: Option<NodeId>,
}

impl Charge {
    pub fn new(book: Book, stack: NodeId, cause: Option<Cause>) -> Self {
        Self { book, stack, cause, is_loading: false, what: None, flow: None, via: None }
    }
}

/// What the daemon says of a flow at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowState {
    pub lane: Lane,
    pub holder: Holder,
}

/// A part of a cause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Part {
    /// A collective, a GPU's work, or what a data loader was held up by.
    pub what: Option<String>,
    pub remote_addr: Option<IpAddr>,
    pub remote_port: Option<u16>,
    /// These two are known only from a daemon that has the flow.
    pub lane: Option<Lane>,
    pub held_by: Option<Holder>,
}

pub struct Account {
    pub waits: Graph,
    pub time: Graph,
    pub causes: BTreeMap<Cause, BTreeMap<Part, u64>>,
    /// Of the threads that count.
    pub running_ns: u64,
    pub counted_threads: usize,
    /// False if they only stand in.
    pub has_drivers: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// Those with a flow, by their second, until the daemon has told of it.
    recent: BTreeMap<u64, HashMap<Charge, u64>>,
    charges: HashMap<(Charge, Option<FlowState>), u64>,
}

impl Ledger {
    pub fn add(&mut self, charge: Charge, at_ns: u64, ns: u64) {
        match charge.flow {
            _ if ns == 0 => {}
            Some(_) => {
                *self.recent.entry(at_ns / SECOND_NS).or_default().entry(charge).or_default() += ns;
            }
            None => self.keep((charge, None), ns),
        }
    }

    /// Those from before a time. `state` is asked about the second that begins at its argument.
    pub fn label_flows(&mut self, before_ns: u64, state: impl Fn(Flow, u64) -> Option<FlowState>) {
        let later = self.recent.split_off(&(before_ns / SECOND_NS));
        for (second, charges) in std::mem::replace(&mut self.recent, later) {
            for (mut charge, ns) in charges {
                let state = charge.flow.and_then(|flow| state(flow, second * SECOND_NS));
                // TCP cannot tell viplane's delay from the fabric's.
                if state.is_some_and(|state| state.holder == Holder::Viplane)
                    && matches!(charge.cause, Some(Cause::Congestion | Cause::Transfer))
                {
                    charge.cause = Some(Cause::Viplane);
                }
                self.keep((charge, state), ns);
            }
        }
    }

    fn keep(&mut self, mut key: (Charge, Option<FlowState>), ns: u64) {
        if self.charges.len() >= MAX_CHARGES && !self.charges.contains_key(&key) {
            key = (Charge { flow: None, via: None, ..key.0 }, None);
        }
        *self.charges.entry(key).or_default() += ns;
    }

    /// Only after every flow has been labelled.
    pub(super) fn account(
        &self,
        stacks: &Tree,
        counted: &HashSet<u32>,
        has_drivers: bool,
    ) -> Account {
        let mut account = Account {
            waits: Graph::new(Measure::HostWait),
            time: Graph::new(Measure::HostTime),
            causes: BTreeMap::new(),
            running_ns: 0,
            counted_threads: counted.len(),
            has_drivers,
        };
        for (&(ref charge, state), &ns) in &self.charges {
            match (charge.book, charge.cause) {
                (Book::Time, None) => account.time.add(stacks.stack(charge.stack), ns),
                (Book::Time, Some(cause)) => {
                    let leaf = waiting_for(cause);
                    let flow = Part::of(charge, cause, state).frame(cause.frame_kind());
                    let stack = stacks.stack(charge.stack);
                    account.time.add(stack.into_iter().chain([&leaf]).chain(&flow), ns);
                }
                (Book::Waits(tid), _) if !counted.contains(&tid) => {}
                (Book::Waits(_), None) => account.running_ns += ns,
                (Book::Waits(_), Some(cause)) => {
                    account.add_wait(stacks, charge, cause, Part::of(charge, cause, state), ns);
                }
            }
        }
        account
    }
}

impl Account {
    fn add_wait(&mut self, stacks: &Tree, charge: &Charge, last: Cause, part: Part, ns: u64) {
        let cause = if charge.is_loading { Cause::DataLoading } else { last };
        let (top, detail) = (waiting_for(cause), part.frame(last.frame_kind()));
        let mut frames: Vec<_> = [&top].into_iter().chain(&detail).collect();
        frames.extend(stacks.stack(charge.stack));
        let link = Frame::new(FrameKind::Label, "[it waited for]");
        if let Some(via) = charge.via {
            frames.push(&link);
            frames.extend(stacks.stack(via));
        }
        self.waits.add(frames, ns);
        *self.causes.entry(cause).or_default().entry(part).or_default() += ns;
    }
}

fn waiting_for(cause: Cause) -> Frame {
    Frame::new(cause.frame_kind(), format!("waiting for {}", cause.describe()))
}

impl Part {
    fn of(charge: &Charge, cause: Cause, state: Option<FlowState>) -> Self {
        let what = if charge.is_loading { Some(cause.describe()) } else { charge.what.as_deref() };
        Self {
            what: what.map(Into::into),
            remote_addr: charge.flow.map(|flow| flow.peer.ip()),
            remote_port: charge.flow.map(|flow| flow.peer.port()),
            lane: state.map(|state| state.lane),
            held_by: state.map(|state| state.holder),
        }
    }

    fn frame(&self, kind: FrameKind) -> Option<Frame> {
        Some(self.to_string()).filter(|name| !name.is_empty()).map(|name| Frame::new(kind, name))
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.remote_addr.zip(self.remote_port).map(std::net::SocketAddr::from);
        let holder = self.held_by.map(|holder| match holder {
            Holder::Viplane => "held by viplane",
            Holder::Fabric => "held by the fabric",
            Holder::Neither => "not held",
        });
        let words = [
            self.what.clone(),
            peer.map(|peer| format!("peer {peer}")),
            self.lane.map(|lane| format!("{lane} lane")),
            holder.map(Into::into),
        ];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
