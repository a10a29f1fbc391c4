//! Turns events into small records, which the later passes read in the order that they need.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::event::{Category, Event, Scalar};
use super::names::Names;
use super::sorter::{Sorter, record};
use super::totals::Totals;
use crate::profile::graph::FrameKind;

const MAX_THREADS: usize = 1 << 16;
const MAX_DEVICE: u64 = 1023;
/// For a correlation id or a stream that is not known.
pub const UNKNOWN: u64 = u64::MAX;
/// Likewise for a thread or a device.
pub const NOBODY: u32 = u32::MAX;

record! {
    /// An annotation, an operator or a call. One that encloses another sorts before it.
    Span {
        thread: u32,
        start: u64,
        end: Reverse<u64>,
        category: u32,
        place_in_file: u64,
        name: u32,
        correlation: u64,
    }
}

record! {
    /// A kernel, a copy or a fill.
    Work {
        correlation: u64,
        start: u64,
        end: u64,
        device: u32,
        stream: u64,
        name: u32,
    }
}

record! {
    /// What the call with this correlation id waited for.
    Scope {
        correlation: u64,
        device: u32,
        stream: u64,
    }
}

/// With the ids of the job's own pid namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: u64,
    pub tid: u64,
}

#[derive(Default)]
pub struct Threads {
    pub all: Vec<Thread>,
    ids: HashMap<Thread, u32>,
}

impl Threads {
    pub fn find(&self, thread: Thread) -> Option<u32> {
        self.ids.get(&thread).copied()
    }

    pub fn pid(&self, thread: u32) -> Option<u64> {
        self.all.get(thread as usize).map(|thread| thread.pid)
    }

    fn id(&mut self, thread: Thread) -> Result<u32> {
        ensure!(self.all.len() <= MAX_THREADS, "the trace has over {MAX_THREADS} threads");
        Ok(*self.ids.entry(thread).or_insert_with(|| {
            self.all.push(thread);
            self.all.len() as u32 - 1
        }))
    }
}

#[derive(Default)]
pub struct Gathered {
    pub names: Names,
    pub threads: Threads,
    pub spans: Sorter<Span>,
    pub work: Sorter<Work>,
    pub scopes: Sorter<Scope>,
    /// Its times do not count from the epoch yet.
    pub totals: Totals,
    pub events: u64,
}

impl Gathered {
    pub fn has_work(&self) -> bool {
        self.totals.kernels.count + self.totals.copies.count + self.totals.fills.count > 0
    }

    pub fn add(&mut self, event: &Event<'_>) -> Result<()> {
        self.events += u64::from(event.has_phase());
        let Some(category) = event.category() else { return Ok(()) };
        let Some((start, end)) = event.times()? else {
            self.totals.untimed_events += 1;
            return Ok(());
        };
        let args = event.args.unwrap_or_default();
        let correlation = || args.correlation.map_or(Ok(UNKNOWN), |id| id.number("correlation"));
        // On a GPU's rows, the pid is the device and the tid is the stream.
        let device = || -> Result<u32> {
            let device = args.device.or(event.pid).context("it has no device")?.number("device")?;
            ensure!(device <= MAX_DEVICE, "its device is not between 0 and {MAX_DEVICE}");
            Ok(device as u32)
        };
        let stream = |stream: Option<Scalar<'_>>| stream.map_or(UNKNOWN, Scalar::identity);
        match category {
            Category::SyncScope => self.scopes.push(Scope {
                correlation: correlation()?,
                device: device().unwrap_or(NOBODY),
                stream: stream(args.wait_on_stream.or(args.stream)),
            }),
            Category::Kernel | Category::Copy | Category::Fill => {
                let work = Work {
                    correlation: correlation()?,
                    start,
                    end,
                    device: device()?,
                    stream: stream(args.stream.or(event.tid)),
                    name: self.names.id(category, &event.name.0),
                };
                self.count(category, &work);
                self.work.push(work)
            }
            _ => {
                let pid = event.pid.context("it has no pid")?.identity();
                let tid = event.tid.context("it has no tid")?.identity();
                self.spans.push(Span {
                    thread: self.threads.id(Thread { pid, tid })?,
                    start,
                    end: Reverse(end),
                    category: category as u32,
                    place_in_file: self.events,
                    name: self.names.id(category, &event.name.0),
                    correlation: if category == Category::Call { correlation()? } else { UNKNOWN },
                })
            }
        }
    }

    fn count(&mut self, category: Category, work: &Work) {
        let (is_first, ns) = (!self.has_work(), work.end - work.start);
        let totals = &mut self.totals;
        if is_first || work.start < totals.start_unix_ns {
            totals.start_unix_ns = work.start;
        }
        totals.end_unix_ns = totals.end_unix_ns.max(work.end);
        match category {
            Category::Copy => totals.copies.add(ns),
            Category::Fill => totals.fills.add(ns),
            _ => totals.kernels.add(ns),
        }
        if self.names[work.name].frame.kind == FrameKind::GpuCollective {
            totals.collective_kernels.add(ns);
        }
    }
}
