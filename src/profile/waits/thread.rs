//! A thread's recent past.

use std::collections::VecDeque;
use std::sync::Arc;

use super::streams::Pending;
use crate::profile::graph::NodeId;

const MAX_SPANS: usize = 2048;
/// A thread that times out and waits again at the same place within this is still in one wait.
const RETRY_NS: u64 = 1_000_000;
/// Such a wait is taken as it stands after this many spans.
const MAX_RETRY_SPANS: usize = MAX_SPANS / 4;

/// It begins with its process and its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    pub node: NodeId,
    /// One of its frames is a data loader's.
    pub is_loading: bool,
}

/// What its system call says of a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Event,
    Sleep,
    Child,
    Storage,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waker {
    /// Not yet woken.
    Nobody,
    /// The kernel, or a thread that is not profiled.
    Stranger,
    Timer,
    Thread(u32),
    Socket(u64),
}

#[derive(Clone, Debug)]
pub enum State {
    Running,
    /// Ready to run.
    Queued,
    Asleep(Activity, Waker),
    /// These two last a whole call, whether the thread sleeps in it or spins.
    InCollective(Arc<str>),
    AwaitsGpu(Arc<Pending>),
}

#[derive(Clone, Debug)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub stack: Stack,
    pub state: State,
}

/// PyTorch's names for a data loader's workers and for the thread that pins their batches.
pub fn is_loader_name(name: &str) -> bool {
    name.starts_with("pt_data_")
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub is_loader: bool,
    pub drives: bool,
    /// It runs collectives, or wakes those that do, so its sockets carry them.
    pub serves_collectives: bool,
    /// The call that it is in. Its end is not yet known.
    pub call: Option<Span>,
    pub ended_ns: Option<u64>,
    history: VecDeque<Span>,
    /// How many of the last spans have not been charged, and how many of those are a wait that
    /// has timed out and may go on.
    unsettled: usize,
    retrying: usize,
}

impl Thread {
    pub fn of(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn push(&mut self, span: Span) {
        let first = self.history.len() - self.retrying;
        let is_same = self.history.get(first).is_some_and(|wait| wait.stack == span.stack);
        self.retrying = match span.state {
            State::Asleep(Activity::Event, Waker::Timer) if is_same => self.retrying + 1,
            State::Asleep(Activity::Event, Waker::Timer) => 1,
            State::Asleep(_, waker) if is_same => {
                for earlier in self.history.range_mut(first..) {
                    if let State::Asleep(_, timer) = &mut earlier.state {
                        *timer = waker;
                    }
                }
                0
            }
            State::Queued if self.retrying > 0 => self.retrying + 1,
            State::Running if self.retrying > 0 && span.end - span.start < RETRY_NS => {
                self.retrying + 1
            }
            _ => 0,
        } % MAX_RETRY_SPANS;
        self.history.push_back(span);
        self.unsettled += 1;
    }

    /// The spans that are due to be charged. Each is given once.
    pub fn settle(&mut self, is_last_time: bool) -> impl Iterator<Item = &Span> {
        if is_last_time || self.ended_ns.is_some() {
            self.retrying = 0;
        }
        let due = self.history.len() - self.unsettled..self.history.len() - self.retrying;
        self.unsettled = self.retrying;
        self.history.range(due)
    }

    /// Only after `settle`.
    pub fn forget_old_spans(&mut self) {
        self.history.drain(..self.history.len().saturating_sub(MAX_SPANS));
    }

    /// Each with the part of it that lies between the two times.
    pub fn spans_within(&self, from: u64, to: u64) -> impl Iterator<Item = (&Span, u64, u64)> {
        let past = self.history.range(self.history.partition_point(|span| span.end <= from)..);
        let spans = past.chain(&self.call).take_while(move |span| span.start < to);
        spans.map(move |span| (span, span.start.max(from), span.end.min(to)))
    }
}
