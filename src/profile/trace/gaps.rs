//! Finds when each GPU was idle, and what its host was doing instead of feeding it.
//!
//! A gap is a time in which none of a device's streams runs anything. Some launch ends it, but the
//! operator that made that launch is seldom at fault: a slow data loader is followed by an innocent
//! copy. So each moment of the gap goes to the stack that the launching thread was in at that
//! moment. Once the launch call has returned, the host has done its part, and the rest of the gap
//! is queueing.
//!
//! Threads hand a step to one another: the main thread sleeps while autograd's runs the backward
//! pass. While the launching thread is in no operator, the thread that fed the device last is asked
//! instead, and then the process's main thread.

use std::collections::BTreeMap;

use anyhow::Result;

use super::gather::{NOBODY, Thread, Threads};
use super::join::{Launch, Run};
use super::names::Names;
use super::nest::Move;
use super::sorter::{Sorted, Sorter, record};
use super::totals::{Idle, IdleCause, Totals, add};
use crate::profile::counters::{Counter, Series};
use crate::profile::graph::{FrameKind, NodeId};

const TIMELINE_POINTS: u64 = 400;

record! {
    /// GPU time that a launch brought about, or idle time that it ended.
    Charge {
        launch: Launch,
        device: u32,
        stack: NodeId,
        /// The name of the work, or of the cause of idling.
        leaf: u32,
        ns: u64,
    }
}

record! {
    /// The part of a gap before its launch returned.
    Late {
        start: u64,
        end: u64,
        device: u32,
        launch: Launch,
        last_feeder: u32,
    }
}

struct Device {
    busy_until: u64,
    computing_until: u64,
    last_feeder: u32,
    /// For each point of the timeline.
    busy_ns: Vec<u64>,
}

pub struct Accountant<'a> {
    names: &'a Names,
    threads: &'a Threads,
    totals: &'a mut Totals,
    devices: BTreeMap<u32, Device>,
    charges: Sorter<Charge>,
    idle_ns: [u64; IdleCause::ALL.len()],
}

impl<'a> Accountant<'a> {
    pub fn new(names: &'a Names, threads: &'a Threads, totals: &'a mut Totals) -> Self {
        let (devices, charges, idle_ns) = Default::default();
        Self { names, threads, totals, devices, charges, idle_ns }
    }

    /// Also gives each device's busy share over time.
    pub fn account(
        mut self,
        runs: &Sorted<Run>,
        moves: Sorted<Move>,
        base_ns: u64,
    ) -> Result<(Sorted<Charge>, Vec<Series>)> {
        let late = self.find_gaps(runs)?;
        self.blame_host(late, moves)?;
        let parts = IdleCause::ALL.into_iter().zip(self.idle_ns).filter(|&(_, ns)| ns > 0);
        self.totals.idle = parts.map(|(cause, ns)| Idle { cause, ns }).collect();
        self.totals.idle.sort_by_key(|idle| std::cmp::Reverse(idle.ns));
        self.totals.devices = self.devices.len() as u64;
        let timeline = self.devices.iter().map(|(&id, device)| self.series(id, device, base_ns));
        let timeline = timeline.collect();
        Ok((self.charges.finish()?, timeline))
    }

    fn find_gaps(&mut self, runs: &Sorted<Run>) -> Result<Sorted<Late>> {
        let (mut runs, mut late) = (runs.cursor()?, Sorter::default());
        while let Some(run) = runs.pop()? {
            let Run { device, launch, stack, .. } = run;
            let charge = |leaf, ns| Charge { launch, device, stack, leaf, ns };
            self.charge(charge(run.name, run.end - run.start))?;
            let Some((start, last_feeder)) = self.occupy(&run) else { continue };
            add(&mut self.totals.idle_ns, run.start - start);
            let end = launch.end.clamp(start, run.start);
            if start < end {
                late.push(Late { start, end, device, launch, last_feeder })?;
            }
            if end < run.start {
                let cause =
                    if launch.is_missing() { IdleCause::Unknown } else { IdleCause::Queued };
                self.charge(charge(cause as u32, run.start - end))?;
            }
        }
        late.finish()
    }

    /// If the device was idle: since when, and which thread fed it last.
    fn occupy(&mut self, run: &Run) -> Option<(u64, u32)> {
        let (first, step) = (self.totals.start_unix_ns, self.timeline_step());
        let device = self.devices.entry(run.device).or_insert_with(|| Device {
            busy_until: run.start,
            computing_until: run.start,
            last_feeder: NOBODY,
            busy_ns: vec![0; TIMELINE_POINTS as usize],
        });
        let gap =
            (device.busy_until < run.start).then_some((device.busy_until, device.last_feeder));

        let mut at = run.start.max(device.busy_until);
        let newly_busy = run.end.saturating_sub(at);
        while at < run.end {
            let point = (at - first) / step;
            let until = run.end.min(first + (point + 1) * step);
            device.busy_ns[point as usize] += until - at;
            at = until;
        }
        if run.end >= device.busy_until {
            (device.busy_until, device.last_feeder) = (run.end, run.launch.thread);
        }

        add(&mut self.totals.collective_only_ns, newly_busy);
        if self.names[run.name].frame.kind != FrameKind::GpuCollective {
            let computing = run.end.saturating_sub(run.start.max(device.computing_until));
            device.computing_until = device.computing_until.max(run.end);
            add(&mut self.totals.computing_ns, computing);
            let collective_only = &mut self.totals.collective_only_ns;
            *collective_only = collective_only.saturating_sub(computing);
        }
        gap
    }

    fn blame_host(&mut self, late: Sorted<Late>, moves: Sorted<Move>) -> Result<()> {
        let outside = IdleCause::OutsideOperators as u32;
        let mut doing = vec![(NodeId::ROOT, outside); self.threads.all.len()];
        let (mut late, mut moves) = (late.cursor()?, moves.cursor()?);
        // At most one for each device.
        let mut open: Vec<(Late, [u32; 3])> = Vec::new();
        let mut now = 0;
        loop {
            open.retain(|(gap, _)| gap.end > now);
            while let Some(gap) = late.pop_if(|gap| gap.start <= now)? {
                open.push((gap, self.suspects(&gap)));
            }
            while let Some(moved) = moves.pop_if(|moved| moved.time <= now)? {
                doing[moved.thread as usize] = (moved.stack, moved.cause);
            }
            let next_move = moves.peek().filter(|_| !open.is_empty()).map(|moved| moved.time);
            let ends = open.iter().map(|(gap, _)| gap.end);
            let changes = ends.chain(next_move).chain(late.peek().map(|gap| gap.start));
            let Some(next) = changes.min() else { return Ok(()) };
            for &(Late { launch, device, .. }, suspects) in &open {
                let states = suspects.map(|thread| doing[thread as usize]);
                let in_operator = states.iter().find(|(_, cause)| *cause != outside);
                let in_anything = || states.iter().find(|(stack, _)| *stack != NodeId::ROOT);
                let &(stack, leaf) = in_operator.or_else(in_anything).unwrap_or(&states[0]);
                self.charge(Charge { launch, device, stack, leaf, ns: next - now })?;
            }
            now = next;
        }
    }

    fn suspects(&self, gap: &Late) -> [u32; 3] {
        let launcher = gap.launch.thread;
        let pid = self.threads.pid(launcher);
        let feeder = Some(gap.last_feeder).filter(|&feeder| self.threads.pid(feeder) == pid);
        let main = pid.and_then(|pid| self.threads.find(Thread { pid, tid: pid }));
        [launcher, feeder.unwrap_or(launcher), main.unwrap_or(launcher)]
    }

    fn charge(&mut self, charge: Charge) -> Result<()> {
        if let Some(sum) = self.idle_ns.get_mut(charge.leaf as usize) {
            add(sum, charge.ns);
        }
        self.charges.push(charge)
    }

    fn timeline_step(&self) -> u64 {
        (self.totals.end_unix_ns - self.totals.start_unix_ns).div_ceil(TIMELINE_POINTS).max(1)
    }

    fn series(&self, id: u32, device: &Device, base_ns: u64) -> Series {
        let Totals { start_unix_ns: first, end_unix_ns: last, .. } = *self.totals;
        let step = self.timeline_step();
        let points =
            (first..last).step_by(step as usize).zip(&device.busy_ns).map(|(at, &busy)| {
                (at.saturating_add(base_ns), 100.0 * busy as f64 / step.min(last - at) as f64)
            });
        Series { gpu: id.to_string(), counter: Counter::TracedBusy, points: points.collect() }
    }
}
