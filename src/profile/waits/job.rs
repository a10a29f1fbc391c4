//! A job's threads, and the chains of waits between them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::ledger::Ledger;
use super::network::{Share, Sockets};
use super::thread::Thread;
use super::{Account, Activity, Book, Cause, Charge, Span, State, Waker, is_loader_name};
use crate::profile::graph::Tree;

/// A trainer waits for a pinning thread, that for a worker's queue, and that for the worker.
const MAX_CHAIN: usize = 6;
/// Another thread's wait may yet be charged to one that has ended.
const AFTERLIFE_NS: u64 = 2_000_000_000;
const MAX_STALLS: usize = 1024;
const LEAST_STALL_NS: u64 = 200_000;

#[derive(Default)]
struct Process {
    parent: u32,
    name: Arc<str>,
    /// When threads that serve collectives were ready to run, and had no CPU.
    stalls: VecDeque<(u64, u64)>,
}

#[derive(Default)]
pub struct Job {
    pub sockets: Sockets,
    pub ledger: Ledger,
    threads: HashMap<u32, Thread>,
    processes: HashMap<u32, Process>,
    /// Also those that have ended.
    drivers: HashSet<u32>,
    /// The first threads of processes, which stand in where no thread drives.
    stand_ins: HashSet<u32>,
}

/// A wait that is being followed.
#[derive(Clone, Copy)]
struct Trail<'a> {
    tid: u32,
    waiter: &'a Thread,
    wait: &'a Span,
    depth: usize,
    is_loading: bool,
}

impl Job {
    pub fn begin_process(&mut self, pid: u32, parent: u32, name: &str) {
        self.processes.insert(pid, Process { parent, name: name.into(), ..Process::default() });
    }

    pub fn begin_thread(&mut self, pid: u32, tid: u32) {
        self.threads.insert(tid, Thread::of(pid));
    }

    pub fn end_thread(&mut self, tid: u32, now: u64) {
        self.threads.entry(tid).and_modify(|thread| thread.ended_ns = Some(now));
    }

    pub fn name_thread(&mut self, tid: u32, name: &str) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.is_loader = is_loader_name(name);
        if thread.pid == tid {
            self.processes.entry(tid).or_default().name = name.into();
            if thread.is_loader {
                self.stand_ins.remove(&tid);
            } else {
                self.stand_ins.insert(tid);
            }
        }
    }

    /// Empty if it was gone before it could be asked.
    pub fn process_name(&self, pid: u32) -> &str {
        self.processes.get(&pid).map_or("", |process| &process.name)
    }

    pub fn mark_as_driving(&mut self, tid: u32) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.drives) {
            thread.drives = true;
            self.drivers.insert(tid);
        }
    }

    /// Until its span is pushed.
    pub fn enter_call(&mut self, tid: u32, call: Span) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.serves_collectives |= matches!(call.state, State::InCollective(_));
            thread.call = Some(Span { end: u64::MAX, ..call });
        }
    }

    pub fn rename_call(&mut self, tid: u32, state: State) {
        if let Some(call) = self.threads.get_mut(&tid).and_then(|thread| thread.call.as_mut()) {
            call.state = state;
        }
    }

    pub fn leave_call(&mut self, tid: u32, now: u64) {
        if let Some(thread) = self.threads.get_mut(&tid)
            && let Some(call) = thread.call.take()
        {
            thread.push(Span { end: now.max(call.start), ..call });
        }
    }

    /// A thread's spans come in order. Those inside a call count only towards its host time.
    pub fn push(&mut self, tid: u32, span: Span) {
        self.charge_host_time(tid, &span);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let is_stall =
            matches!(span.state, State::Queued) && span.end - span.start > LEAST_STALL_NS;
        if is_stall && thread.serves_collectives {
            let stalls = &mut self.processes.entry(thread.pid).or_default().stalls;
            stalls.drain(..stalls.len().saturating_sub(MAX_STALLS));
            stalls.push_back((span.start, span.end));
        }
        match (thread.call.as_ref().map(|call| &call.state), &span.state) {
            (None, _) => thread.push(span),
            (Some(State::InCollective(_)), State::Asleep(_, Waker::Thread(waker))) => {
                self.threads.entry(*waker).and_modify(|waker| waker.serves_collectives = true);
            }
            _ => {}
        }
    }

    /// Time on the CPU is known from samples, and not from spans.
    fn charge_host_time(&mut self, tid: u32, span: &Span) {
        let call = self.threads.get(&tid).and_then(|thread| thread.call.as_ref());
        let cause = match (&span.state, call.map(|call| &call.state)) {
            (State::Running, _) => return,
            (State::Asleep(..), Some(State::InCollective(_))) => Cause::Collective,
            (State::Asleep(..), Some(_)) => Cause::Gpu,
            (state, _) => plain_cause(state),
        };
        for (cause, flow, ns) in self.shares_of(span, span.start, span.end, cause) {
            let charge = Charge { flow, ..Charge::new(Book::Time, span.stack.node, Some(cause)) };
            self.ledger.add(charge, span.end, ns);
        }
    }

    fn shares_of(&self, span: &Span, from: u64, to: u64, otherwise: Cause) -> Vec<Share> {
        let split = match span.state {
            State::Asleep(_, Waker::Socket(id)) => self.sockets.split_wait(id, from, to),
            _ => None,
        };
        split.unwrap_or_else(|| vec![(otherwise, None, to - from)])
    }

    /// Charges the waits that have ended.
    pub fn settle(&mut self, now: u64, is_last_time: bool) {
        let mut due = Vec::new();
        for (&tid, thread) in &mut self.threads {
            // A first thread may yet turn out to drive, or to stand in.
            let may_count = thread.drives || tid == thread.pid && !thread.is_loader;
            let spans = thread.settle(is_last_time);
            if may_count {
                due.push((tid, spans.cloned().collect::<Vec<_>>()));
            }
        }
        let mut ledger = std::mem::take(&mut self.ledger);
        for (tid, spans) in due {
            for wait in &spans {
                let waiter = &self.threads[&tid];
                let trail = Trail { tid, waiter, wait, depth: 0, is_loading: false };
                self.charge(trail, waiter, (wait, wait.start, wait.end), &mut ledger);
            }
        }
        self.ledger = ledger;

        let known = self.threads.len();
        self.threads.values_mut().for_each(Thread::forget_old_spans);
        self.threads.retain(|_, thread| thread.ended_ns.is_none_or(|end| now < end + AFTERLIFE_NS));
        if self.threads.len() < known {
            let alive: HashSet<_> = self.threads.values().map(|thread| thread.pid).collect();
            self.processes.retain(|pid, _| alive.contains(pid));
        }
    }

    pub fn account(&self, stacks: &Tree) -> Account {
        self.ledger.account(stacks, self.counted(), !self.drivers.is_empty())
    }

    fn counted(&self) -> &HashSet<u32> {
        if self.drivers.is_empty() { &self.stand_ins } else { &self.drivers }
    }

    /// Charges a part of the trail's wait to what `thread` did then.
    fn charge(
        &self,
        mut trail: Trail<'_>,
        thread: &Thread,
        (span, from, to): (&Span, u64, u64),
        ledger: &mut Ledger,
    ) {
        trail.is_loading |= span.stack.is_loading;
        let mut charge = trail.charge(span);
        let shares = match &span.state {
            State::Running if trail.depth == 0 && !trail.is_loading => {
                return ledger.add(charge, to, to - from);
            }
            State::InCollective(name) => {
                charge.what = Some(name.clone());
                self.split_collective(thread.pid, from, to)
            }
            State::AwaitsGpu(pending) => {
                let (cause, work) = pending.cause();
                (charge.what, charge.via) = work.map(|it| (it.name.clone(), it.stack)).unzip();
                vec![(cause, None, to - from)]
            }
            // The child's own time is counted.
            State::Asleep(Activity::Child, Waker::Nobody) => return,
            &State::Asleep(Activity::Event | Activity::Child, waker) => {
                match self.thread_behind(waker, thread, to).filter(|_| trail.depth < MAX_CHAIN) {
                    Some(waker) => return self.follow(trail, waker, (from, to), ledger),
                    None => self.shares_of(span, from, to, Cause::Other),
                }
            }
            state => self.shares_of(span, from, to, plain_cause(state)),
        };
        for (cause, flow, ns) in shares {
            ledger.add(Charge { cause: Some(cause), flow, ..charge.clone() }, to, ns);
        }
    }

    fn follow(&self, mut trail: Trail<'_>, tid: u32, (from, to): (u64, u64), ledger: &mut Ledger) {
        if tid != trail.tid && self.counted().contains(&tid) {
            return;
        }
        let thread = &self.threads[&tid];
        trail.is_loading |= self.loads_for(thread, trail.waiter);
        trail.depth += 1;
        let (mut unknown, mut reached) = (0, from);
        for part @ (_, from, to) in thread.spans_within(from, to).filter(|_| tid != trail.tid) {
            (unknown, reached) = (unknown + from.saturating_sub(reached), to);
            self.charge(trail, thread, part, ledger);
        }
        // It was running when it woke the other, and that span may not have been reported yet.
        let last = if tid == trail.tid { Cause::Other } else { Cause::OtherThread };
        for (cause, ns) in [(Cause::Other, unknown), (last, to - reached)] {
            ledger.add(
                Charge { cause: Some(cause), via: None, ..trail.charge(trail.wait) },
                to,
                ns,
            );
        }
    }

    /// A wait that has not ended is taken to be for a collective that has not.
    fn thread_behind(&self, waker: Waker, waiter: &Thread, now: u64) -> Option<u32> {
        let is_stuck = |thread: &Thread| {
            let mut last = thread.spans_within(now.saturating_sub(1), now);
            thread.pid == waiter.pid
                && last.any(|(it, ..)| matches!(it.state, State::InCollective(_)))
        };
        match waker {
            Waker::Thread(tid) => self.threads.contains_key(&tid).then_some(tid),
            Waker::Nobody => self.threads.iter().find(|(_, it)| is_stuck(it)).map(|(&tid, _)| tid),
            _ => None,
        }
    }

    /// Older PyTorches do not name their workers, which are forks of the trainer.
    fn loads_for(&self, thread: &Thread, waiter: &Thread) -> bool {
        thread.is_loader
            || self.processes.get(&thread.pid).is_some_and(|process| {
                let is_fork =
                    process.parent == waiter.pid && *process.name == *self.process_name(waiter.pid);
                is_loader_name(&process.name) || is_fork && waiter.drives
            })
    }

    fn split_collective(&self, pid: u32, from: u64, to: u64) -> Vec<Share> {
        let carries =
            |tid| self.threads.get(&tid).is_some_and(|it| it.pid == pid && it.serves_collectives);
        let stalled = |from: u64, to: u64| {
            let stalls = self.processes.get(&pid).into_iter().flat_map(|process| &process.stalls);
            stalls.map(|&(start, end)| end.min(to).saturating_sub(start.max(from))).sum()
        };
        self.sockets.split_collective(carries, (from, to), stalled)
    }
}

impl Trail<'_> {
    /// With no cause yet.
    fn charge(&self, at: &Span) -> Charge {
        Charge {
            is_loading: self.is_loading,
            via: (self.depth > 0).then_some(at.stack.node),
            ..Charge::new(Book::Waits(self.tid), self.wait.stack.node, None)
        }
    }
}

/// Of a span that leads no further.
fn plain_cause(state: &State) -> Cause {
    match state {
        State::Running => Cause::OtherThread,
        State::Queued => Cause::CpuContention,
        State::Asleep(Activity::Storage, _) => Cause::Storage,
        State::Asleep(Activity::Sleep, _) => Cause::Sleep,
        _ => Cause::Other,
    }
}
