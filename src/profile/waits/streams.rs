//! What a process has queued on its GPUs, and so what a synchronisation waits for.
//!
//! The host cannot see how long each piece of work ran. It knows which piece a wait had to see
//! finished, namely the last, and whether a collective was among those before it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Cause;
use crate::profile::graph::NodeId;

/// Nothing tells when one is destroyed, so at this many streams or events all are forgotten.
const MAX_HANDLES: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamId {
    Handle(u64),
    OfThread(u32),
}

impl StreamId {
    /// CUDA and HIP both call the legacy default stream 1, and the thread's own 2.
    pub fn new(handle: u64, tid: u32, defaults_to_thread: bool) -> Self {
        match (handle, defaults_to_thread) {
            (2, _) | (0, true) => Self::OfThread(tid),
            (1, _) => Self::Handle(0),
            _ => Self::Handle(handle),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Work {
    pub name: Arc<str>,
    /// That launched it.
    pub stack: NodeId,
    pub stream: StreamId,
    pub time_ns: u64,
}

/// The last work of each kind that is not known to be done.
#[derive(Clone, Debug, Default)]
pub struct Pending {
    kernel: Option<Work>,
    collective: Option<Work>,
}

impl Pending {
    /// With the work to name: a collective, if there is one.
    pub fn cause(&self) -> (Cause, Option<&Work>) {
        match (&self.kernel, &self.collective) {
            (kernel, None) => (Cause::Gpu, kernel.as_ref()),
            (None, collective) => (Cause::Collective, collective.as_ref()),
            (_, collective) => (Cause::GpuWithCollective, collective.as_ref()),
        }
    }

    fn merge(&mut self, other: &Self) {
        let pairs = [(&mut self.kernel, &other.kernel), (&mut self.collective, &other.collective)];
        for (own, other) in pairs {
            let time = |work: &Option<Work>| work.as_ref().map(|work| work.time_ns);
            if time(other) > time(own) {
                own.clone_from(other);
            }
        }
    }
}

#[derive(Default)]
pub struct Streams {
    queued: HashMap<StreamId, Pending>,
    events: HashMap<u64, Pending>,
    /// All that was queued on a stream until then has been waited for.
    done_until: HashMap<StreamId, u64>,
    /// Their next launch is a collective's own kernel.
    awaiting_kernel: HashSet<StreamId>,
}

impl Streams {
    pub fn launch(&mut self, work: Work) {
        if !self.awaiting_kernel.remove(&work.stream) {
            let stream = work.stream;
            self.queue(stream).kernel = Some(work);
        }
    }

    pub fn queue_collective(&mut self, work: Work) {
        let stream = work.stream;
        self.queue(stream).collective = Some(work);
        self.awaiting_kernel.insert(stream);
    }

    pub fn record_event(&mut self, event: u64, stream: StreamId) {
        let pending = self.queue(stream).clone();
        self.events.insert(event, pending);
    }

    pub fn order_after(&mut self, stream: StreamId, event: u64) {
        let pending = self.events.get(&event).cloned().unwrap_or_default();
        self.queue(stream).merge(&pending);
    }

    pub fn await_stream(&mut self, stream: StreamId) -> Pending {
        self.awaiting_kernel.remove(&stream);
        self.take(self.queued.get(&stream).cloned().unwrap_or_default())
    }

    pub fn await_event(&mut self, event: u64) -> Pending {
        self.take(self.events.get(&event).cloned().unwrap_or_default())
    }

    pub fn await_device(&mut self) -> Pending {
        let mut all = Pending::default();
        for (_, pending) in std::mem::take(&mut self.queued) {
            all.merge(&self.take(pending));
        }
        self.awaiting_kernel.clear();
        all
    }

    fn queue(&mut self, stream: StreamId) -> &mut Pending {
        if self.queued.len().max(self.events.len()).max(self.done_until.len()) >= MAX_HANDLES {
            *self = Self::default();
        }
        self.queued.entry(stream).or_default()
    }

    /// What is not yet done of it, which will be after this wait.
    fn take(&mut self, pending: Pending) -> Pending {
        let is_due = |work: &Work| self.done_until.get(&work.stream) < Some(&work.time_ns);
        let (kernel, collective) =
            (pending.kernel.filter(is_due), pending.collective.filter(is_due));
        for work in kernel.iter().chain(&collective) {
            let done = self.done_until.entry(work.stream).or_default();
            *done = work.time_ns.max(*done);
        }
        Pending { kernel, collective }
    }
}
