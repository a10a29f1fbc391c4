//! Profiles running processes with BPF.

mod calls;
mod daemon;
mod functions;
mod intf;
mod programs;
mod recorder;
mod stacks;
mod sys;
mod syscalls;
mod target;
mod uprobes;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::RingBufferBuilder;
use nix::poll::{PollFd, PollFlags, poll};
use schemars::JsonSchema;
use serde::Serialize;

use self::daemon::{DaemonWatch, HINDSIGHT_NS};
use self::programs::Programs;
pub use self::programs::verified_instructions;
use self::recorder::Recorder;
use self::stacks::StackCounts;
pub use self::target::Target;
use super::graph::{Graph, OVERFLOW};
use super::trace::HostLaunch;
use super::waits::Account;
use crate::host::privilege::{self, Capability};
use crate::host::{monotonic_nanos, wall_offset_nanos};

/// Few large batches cost the job less than many small ones.
const TICK: Duration = Duration::from_millis(250);
/// In one go, so that the end is noticed even if the job writes faster than they are read.
const RECORDS_AT_ONCE: usize = 8192;

pub struct Options<'a> {
    pub frequency_hz: u32,
    pub duration: Option<Duration>,
    pub run_dir: PathBuf,
    /// For a trace to be joined to.
    pub keeps_launches: bool,
    pub interrupted: &'a AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Duration,
    Exit,
    Signal,
}

/// A live profile in numbers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Totals {
    pub target: String,
    pub start_unix_ns: u64,
    pub duration_ns: u64,
    pub ended_by: Ending,
    pub frequency_hz: u32,
    pub processes: u64,
    pub threads: u64,
    /// Those whose waits are ranked, and their time, added over them.
    pub driving_threads: usize,
    pub running_ns: u64,
    pub waiting_ns: u64,
    pub samples: u64,
    pub lost_samples: u64,
    /// Of every kind, samples included.
    pub lost_records: u64,
    /// Those that were not followed, for lack of room.
    pub lost_threads: u64,
    pub stacks: StackCounts,
    /// By the probed function.
    pub calls: BTreeMap<String, u64>,
    /// Whether a daemon answered.
    pub daemon: bool,
}

pub struct Profile {
    pub totals: Totals,
    pub(super) account: Account,
    launch_graph: Graph,
    pub launches: Vec<HostLaunch>,
    /// What it lacks, in sentences.
    pub notes: Vec<String>,
}

/// Ready to record. Dropping it removes the probes, which takes a while before Linux 6.10.
pub struct Session<'a> {
    target: Target,
    options: Options<'a>,
    programs: Programs,
    recorder: RefCell<Recorder>,
    /// The target's command, once it has been started.
    pub child: Option<Child>,
}

impl<'a> Session<'a> {
    pub fn new(target: Target, options: Options<'a>) -> Result<Self> {
        privilege::require("profile", &[Capability::Bpf, Capability::Perfmon])?;
        target::check_proc_is_ours()?;
        let period_ns = 1_000_000_000 / u64::from(options.frequency_hz);
        let mut programs = Programs::load(&target)?;
        programs.attach(period_ns)?;
        let recorder = Recorder::new(programs.uprobes()?, period_ns, options.keeps_launches).into();
        Ok(Self { target, options, programs, recorder, child: None })
    }

    /// `began` is called once the probes are in place.
    pub fn record(&mut self, began: impl FnOnce()) -> Result<Profile> {
        let Self { target, options, programs, recorder, child } = self;
        let (records, mut ring) = (programs.records()?, RingBufferBuilder::new());
        ring.add(&records, |bytes| {
            recorder.borrow_mut().take(bytes);
            0
        })?;
        let ring = ring.build()?;

        if !matches!(target, Target::Command(_)) {
            sys::allow_many_files();
        }
        programs.visit_tasks()?;
        if matches!(target, Target::Process { .. }) && programs.state().live_threads == 0 {
            bail!("{target} has ended");
        }
        ring.consume()?;
        recorder.borrow_mut().probe(u64::MAX);
        let (daemon, start_ns) = (DaemonWatch::start(options.run_dir.clone()), monotonic_nanos());
        recorder.borrow_mut().start_ns = start_ns;
        programs.state().is_recording = true;
        programs.visit_tasks()?;
        if let Target::Command(words) = &*target {
            programs.state().awaits_command = true;
            let started = Command::new(&words[0]).args(&words[1..]).spawn();
            *child = Some(started.with_context(|| format!("cannot start {target}"))?);
            // Only now, so that the command does not inherit it.
            sys::allow_many_files();
        }
        began();

        let ended_by = loop {
            ring.consume_raw_n(RECORDS_AT_ONCE);
            let (mut recorder, now) = (recorder.borrow_mut(), monotonic_nanos());
            recorder.probe(now);
            let has_exited = match child {
                Some(child) => child.try_wait()?.is_some(),
                None => recorder.threads_seen > 0 && programs.state().live_threads == 0,
            };
            let passed = Duration::from_nanos(now - start_ns);
            let left = options.duration.map_or(TICK, |all| all.saturating_sub(passed));
            if options.interrupted.load(Relaxed) {
                break Ending::Signal;
            } else if has_exited {
                break Ending::Exit;
            } else if left.is_zero() {
                break Ending::Duration;
            }
            recorder.job.settle(now, false);
            let told_of = now.saturating_sub(HINDSIGHT_NS);
            recorder.job.ledger.label_flows(told_of, |flow, time| daemon.state(flow, time));
            drop(recorder);
            // One record left over would end the sleep before it began.
            ring.consume_raw_n(RECORDS_AT_ONCE);
            let ms = left.min(TICK).as_micros().div_ceil(1000) as u16;
            let _ = poll(&mut [PollFd::new(records.as_fd(), PollFlags::POLLIN)], ms);
        };
        let end_ns = monotonic_nanos();
        programs.detach();
        ring.consume()?;
        drop(ring);
        Ok(self.conclude(&daemon, start_ns..end_ns, ended_by))
    }

    fn conclude(&mut self, daemon: &DaemonWatch, span: Range<u64>, ended_by: Ending) -> Profile {
        let (recorder, no_daemon) = (self.recorder.get_mut(), daemon.finish());
        recorder.stop(span.end);
        let Recorder { job, stacks, calls, uprobes, .. } = recorder;
        job.settle(span.end, true);
        job.ledger.label_flows(u64::MAX, |flow, time| daemon.state(flow, time));

        let (account, kernel, wall) =
            (job.account(&stacks.tree), self.programs.state(), wall_offset_nanos());
        let totals = Totals {
            target: self.target.to_string(),
            start_unix_ns: span.start.wrapping_add(wall),
            duration_ns: span.end - span.start,
            ended_by,
            frequency_hz: self.options.frequency_hz,
            processes: recorder.processes_seen,
            threads: recorder.threads_seen,
            driving_threads: account.counted_threads,
            running_ns: account.running_ns,
            waiting_ns: account.waits.total(),
            samples: recorder.samples,
            lost_samples: kernel.lost_samples,
            lost_records: kernel.lost_records,
            lost_threads: kernel.lost_threads,
            stacks: stacks.counts,
            calls: calls.counts.iter().map(|(name, &count)| (name.to_string(), count)).collect(),
            daemon: no_daemon.is_none(),
        };
        let has_peers = account.causes.values().flatten().any(|(it, _)| it.remote_addr.is_some());
        let notes = [
            (!account.has_drivers).then(|| {
                "no GPU call or collective was seen, so each process's main thread is ranked".into()
            }),
            no_daemon.filter(|_| has_peers).map(|why| format!("lanes are unknown: {why}")),
            uprobes.failure.clone(),
            stacks
                .files
                .unreadable
                .as_ref()
                .map(|path| format!("names and calls may be missing: {path} cannot be opened")),
            stacks.kernel.are_hidden().then(|| {
                "the kernel's frames are left out: see CAP_SYSLOG and kernel.kptr_restrict".into()
            }),
            stacks.tree.has_overflowed().then(|| format!("later stacks are shown as {OVERFLOW}")),
        ];
        Profile {
            totals,
            account,
            launch_graph: calls.launch_graph(&stacks.tree),
            launches: calls.host_launches(&stacks.tree, wall),
            notes: notes.into_iter().flatten().collect(),
        }
    }
}

impl Profile {
    pub fn graphs(&self) -> [&Graph; 3] {
        [&self.account.waits, &self.launch_graph, &self.account.time]
    }
}
