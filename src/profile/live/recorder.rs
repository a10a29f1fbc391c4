//! Follows each thread through the kernel's records, and tells the job what it did.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use plain::Plain;

use super::calls::Calls;
use super::functions::{self, Function, Role};
use super::intf::{
    arrival_record, life_record, record_head, record_kind, resume_record, sleep, stack_record,
    waker,
};
use super::stacks::{Stacks, Walked};
use super::syscalls;
use super::uprobes::Uprobes;
use crate::profile::waits::{
    Activity, Arrival, Book, Charge, Flow, Job, Span, Stack, State, Waker, is_loader_name,
};

/// A data loader's worker has named itself by then, and is spared its parent's probes.
const FORK_GRACE_NS: u64 = 200_000_000;

struct Absence {
    switches: u32,
    stack: Stack,
    /// `None` if it was preempted.
    activity: Option<Activity>,
    socket: u64,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    name: [u8; 16],
    root: Option<Walked>,
    /// The end of its last span.
    since: u64,
    absence: Option<Absence>,
    /// The stack of the blocking call that it is in.
    call: Option<Walked>,
    /// That call only wraps a collective, which has a better name.
    runs_submitted: bool,
}

pub struct Recorder {
    pub job: Job,
    pub stacks: Stacks,
    pub calls: Calls,
    pub uprobes: Uprobes,
    pub samples: u64,
    pub threads_seen: u64,
    pub processes_seen: u64,
    /// 0 while the target's symbols are being read.
    pub start_ns: u64,
    period_ns: u64,
    threads: HashMap<u32, Thread>,
    /// By process.
    thread_counts: HashMap<u32, usize>,
    /// Processes whose code has changed, and when to probe it.
    unprobed: HashMap<u32, u64>,
    /// Processes that run collectives in threads of their own.
    submitters: HashSet<u32>,
}

fn read<T: Plain>(bytes: &[u8]) -> Option<&T> {
    plain::from_bytes(bytes).ok()
}

fn process_name(pid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into()
}

impl Recorder {
    pub fn new(uprobes: Uprobes, period_ns: u64, keeps_launches: bool) -> Self {
        Self {
            job: Job::default(),
            stacks: Stacks::new(),
            calls: Calls::new(keeps_launches),
            uprobes,
            samples: 0,
            threads_seen: 0,
            processes_seen: 0,
            start_ns: 0,
            period_ns,
            threads: HashMap::new(),
            thread_counts: HashMap::new(),
            unprobed: HashMap::new(),
            submitters: HashSet::new(),
        }
    }

    /// `None` if the record could not be used.
    pub fn take(&mut self, bytes: &[u8]) -> Option<()> {
        let head = read::<record_head>(bytes)?;
        match record_kind(head.kind) {
            record_kind::RECORD_SAMPLE => self.sample(read(bytes)?)?,
            record_kind::RECORD_OFF_CPU => self.leave_cpu(read(bytes)?)?,
            record_kind::RECORD_CALL => self.call(read(bytes)?)?,
            record_kind::RECORD_ON_CPU => self.resume(read(bytes)?)?,
            record_kind::RECORD_SOCKET | record_kind::RECORD_ARRIVAL => self.arrive(read(bytes)?),
            record_kind::RECORD_BEGIN => self.begin(head, read::<life_record>(bytes)?.parent_pid),
            record_kind::RECORD_EXEC => self.exec(head),
            record_kind::RECORD_RETURN => self.leave_call(head.tid, head.time_ns)?,
            _ => self.end(head.tid, head.time_ns)?,
        }
        Some(())
    }

    /// Puts probes into the code that has been mapped since the last time.
    pub fn probe(&mut self, now: u64) {
        for (pid, _) in self.unprobed.extract_if(|_, due| *due <= now) {
            let code = self.stacks.code(pid).filter(|_| !is_loader_name(&process_name(pid)));
            for file in code.into_iter().flat_map(|code| code.files()) {
                self.uprobes.probe_functions(pid, file, &functions::sites(file));
                if functions::submits_collectives(file) {
                    self.submitters.insert(pid);
                }
            }
        }
    }

    /// Ends what every thread is doing.
    pub fn stop(&mut self, now: u64) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.close(tid, now);
        }
    }

    fn begin(&mut self, head: &record_head, parent: u32) {
        let &record_head { pid, tid, time_ns, .. } = head;
        // The end of an earlier thread with this id was lost.
        self.end(tid, time_ns);
        self.threads.insert(tid, Thread { pid, since: time_ns, ..Thread::default() });
        self.job.begin_thread(pid, tid);
        self.threads_seen += 1;
        let count = self.thread_counts.entry(pid).or_default();
        *count += 1;
        if *count == 1 {
            self.processes_seen += 1;
            self.job.begin_process(pid, parent, &process_name(pid));
            self.stacks.begin_process(pid, parent);
            self.stacks.read_code(pid, tid, time_ns);
            let is_fork = self.start_ns != 0 && self.thread_counts.contains_key(&parent);
            self.unprobed.insert(pid, if is_fork { time_ns + FORK_GRACE_NS } else { 0 });
        }
    }

    fn exec(&mut self, head: &record_head) {
        if !self.threads.contains_key(&head.tid) {
            self.begin(head, 0);
        }
        self.leave_call(head.tid, head.time_ns);
        self.calls.end_process(head.pid);
        self.stacks.exec(head.pid, head.time_ns);
        self.stacks.read_code(head.pid, head.tid, head.time_ns);
        self.unprobed.insert(head.pid, 0);
    }

    fn end(&mut self, tid: u32, now: u64) -> Option<()> {
        self.close(tid, now);
        let pid = self.threads.remove(&tid)?.pid;
        self.job.end_thread(tid, now);
        self.calls.end_thread(tid);
        let count = self.thread_counts.get_mut(&pid)?;
        *count -= 1;
        if *count == 0 {
            self.thread_counts.remove(&pid);
            self.unprobed.remove(&pid);
            self.submitters.remove(&pid);
            self.stacks.end_process(pid);
            self.calls.end_process(pid);
            self.uprobes.forget(pid);
        }
        Some(())
    }

    fn close(&mut self, tid: u32, now: u64) -> Option<()> {
        match self.threads.get_mut(&tid)?.absence.take() {
            Some(absence) => self.end_absence(tid, absence, (now, Waker::Nobody), now),
            None => self.ran(tid, None, now),
        };
        self.leave_call(tid, now)
    }

    /// The thread's next span, from the end of its last.
    fn push(&mut self, tid: u32, stack: Stack, state: State, until: u64) -> Option<()> {
        let since = &mut self.threads.get_mut(&tid)?.since;
        let start = self.start_ns.max(*since);
        *since = start.max(until);
        (start < until).then(|| self.job.push(tid, Span { start, end: until, stack, state }))
    }

    /// Only a sample or a preemption tells where.
    fn ran(&mut self, tid: u32, sampled: Option<Stack>, until: u64) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        // Its return to the CPU was lost, so what it has done since is unknown.
        if thread.absence.take().is_some() {
            thread.since = until;
        }
        let stack = sampled.or(thread.root.map(|root| root.stack))?;
        self.push(tid, stack, State::Running, until)
    }

    fn walk(&mut self, record: &stack_record, callee: Option<&Function>) -> Option<Walked> {
        let record_head { pid, tid, time_ns, .. } = record.head;
        if !self.threads.contains_key(&tid) {
            self.begin(&record.head, 0);
        }
        if self.stacks.follow_code(record) {
            self.unprobed.entry(pid).or_default();
        }
        let thread = self.threads.get_mut(&tid)?;
        if thread.root.is_none() || thread.name != record.name {
            let name =
                CStr::from_bytes_until_nul(&record.name).unwrap_or_default().to_string_lossy();
            self.job.name_thread(tid, &name);
            let process = Some(self.job.process_name(pid)).filter(|known| !known.is_empty());
            let process = match process.unwrap_or(&name) {
                // They come and go, and are all alike.
                workers if is_loader_name(workers) => workers.into(),
                process => format!("{process} ({pid})"),
            };
            let label = if tid == pid { "main thread".into() } else { format!("thread {name}") };
            (thread.name, thread.root) = (record.name, Some(self.stacks.root(process, label)));
        }
        if record.in_call == 0 {
            // With no probe where it returned to, it is known to have lasted only until then.
            let last_seen = thread.since.min(time_ns);
            self.leave_call(tid, last_seen);
        }
        let thread = self.threads.get(&tid)?;
        let frame = callee.map(Function::frame);
        Some(self.stacks.walk(record, thread.call.or(thread.root)?, frame.as_ref()))
    }

    fn sample(&mut self, record: &stack_record) -> Option<()> {
        let (stack, now) = (self.walk(record, None)?.stack, record.head.time_ns);
        self.samples += 1;
        self.job.ledger.add(Charge::new(Book::Time, stack.node, None), now, self.period_ns);
        self.ran(record.head.tid, Some(stack), now)
    }

    fn leave_cpu(&mut self, record: &stack_record) -> Option<()> {
        let record_head { tid, time_ns, switches, .. } = record.head;
        let is_first = self.threads.get(&tid).is_none_or(|thread| thread.root.is_none());
        let stack = self.walk(record, None)?.stack;
        // It may be one that the start found asleep.
        if !is_first {
            let was_preempted = sleep(record.sleep.into()) == sleep::SLEEP_NONE;
            self.ran(tid, was_preempted.then_some(stack), time_ns);
        }
        let activity = match sleep(record.sleep.into()) {
            sleep::SLEEP_NONE => None,
            sleep::SLEEP_IO => Some(Activity::Storage),
            kind => Some(syscalls::activity(record.syscall, kind == sleep::SLEEP_UNINTERRUPTIBLE)),
        };
        let thread = self.threads.get_mut(&tid)?;
        thread.since = time_ns;
        thread.absence = Some(Absence { switches, stack, activity, socket: record.socket });
        Some(())
    }

    fn resume(&mut self, record: &resume_record) -> Option<()> {
        let resume_record { head, wakeup } = record;
        let thread = self.threads.get_mut(&head.tid)?;
        let Some(absence) = thread.absence.take().filter(|it| it.switches == head.switches) else {
            thread.since = head.time_ns;
            return None;
        };
        let by = match waker(wakeup.waker) {
            waker::WAKER_TIMER => Waker::Timer,
            waker::WAKER_SOCKET => Waker::Socket(wakeup.socket),
            waker::WAKER_THREAD => Waker::Thread(wakeup.tid),
            _ => Waker::Stranger,
        };
        let woken = if wakeup.time_ns == 0 { head.time_ns } else { wakeup.time_ns };
        self.end_absence(head.tid, absence, (woken, by), head.time_ns)
    }

    fn end_absence(
        &mut self,
        tid: u32,
        Absence { stack, activity, socket, .. }: Absence,
        (woken, by): (u64, Waker),
        now: u64,
    ) -> Option<()> {
        if let Some(activity) = activity {
            let by = if socket == 0 { by } else { Waker::Socket(socket) };
            self.push(tid, stack, State::Asleep(activity, by), woken.min(now));
        }
        self.push(tid, stack, State::Queued, now)
    }

    fn call(&mut self, record: &stack_record) -> Option<()> {
        let record_head { pid, tid, time_ns, .. } = record.head;
        let function = functions::by_id(record.probe)?;
        let walked = self.walk(record, Some(function))?;
        self.ran(tid, None, time_ns);
        let is_worker = function.role.is_collective_in_progress()
            && tid != pid
            && (self.submitters.contains(&pid) || function.role == Role::RunSubmitted);
        if !is_worker {
            self.job.mark_as_driving(tid);
        }
        let state = self.calls.note(function, record, walked.stack.node, &self.stacks)?;
        if record.in_call == 0 {
            let thread = self.threads.get_mut(&tid)?;
            thread.call = Some(walked);
            thread.runs_submitted = function.role == Role::RunSubmitted;
            let (start, stack) = (time_ns, walked.stack);
            self.job.enter_call(tid, Span { start, end: start, stack, state });
            self.probe_return(record);
        } else if self.threads.get(&tid)?.runs_submitted {
            self.job.rename_call(tid, state);
        }
        Some(())
    }

    /// Only if the map still shows the function that was called: in another program's code, the
    /// place could be the middle of an instruction.
    fn probe_return(&mut self, record: &stack_record) -> Option<()> {
        let code = self.stacks.code(record.head.pid)?;
        let (callee, entry) = code.file_at(record.user[0])?;
        callee.marked.contains(&(entry, record.probe)).then_some(())?;
        let (caller, offset) = code.file_at(record.user[1])?;
        self.uprobes.probe_return(record.head.pid, caller, offset);
        Some(())
    }

    fn leave_call(&mut self, tid: u32, now: u64) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        thread.call.take()?;
        thread.since = thread.since.max(now);
        self.job.leave_call(tid, now);
        Some(())
    }

    fn arrive(&mut self, record: &arrival_record) {
        let flow = Flow { peer: record.peer(), local_port: record.local_port };
        let arrival = Arrival {
            time_ns: record.head.time_ns,
            rtt_us: record.rtt_us,
            recent_rtt_us: record.recent_rtt_us,
            base_rtt_us: record.base_rtt_us,
            retransmits: record.retransmits,
            had_hole: record.had_hole != 0,
            is_streaming: record.is_streaming != 0,
        };
        if record_kind(record.head.kind) == record_kind::RECORD_SOCKET {
            self.job.sockets.name(record.socket, flow, record.head.tid, arrival);
        } else {
            self.job.sockets.arrive(record.socket, flow, record.head.tid, arrival);
        }
    }
}
