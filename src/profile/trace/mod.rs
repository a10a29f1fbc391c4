//! Reads a trace of the PyTorch profiler: what the GPUs ran, for whom, and why they stood idle.
//!
//! A trace can be larger than memory, and its events are in no useful order: operators come first,
//! and a kernel may precede its launch. So the file is read once into small records, and every
//! later pass reads records from a sorter that spills to a temporary file:
//!
//! 1. `nest`, by thread and time, finds the stack of each call to the driver.
//! 2. `join`, by correlation id, finds the call that launched each kernel.
//! 3. `gaps` and `waits`, by time, explain the GPU's idling and the host's waiting.
//!
//! Only names and distinct stacks stay in memory, and both have a limit.

mod document;
mod event;
mod gaps;
mod gather;
mod join;
mod names;
mod nest;
mod overlap;
mod sorter;
mod totals;
mod waits;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::gaps::{Accountant, Charge};
use self::gather::{Gathered, Threads};
use self::join::Joiner;
use self::names::Names;
use self::overlap::Match;
pub use self::overlap::{HostLaunch, Overlap};
use self::sorter::{Sorted, Sorter};
pub use self::totals::{Idle, IdleCause, Tally, Totals};
use super::counters::Series;
use super::flame::duration;
use super::graph::{Frame, FrameKind, Graph, Measure, NodeId, OVERFLOW, Tree};

/// Equal charges are added up before their stacks are spelled out, this many kinds at a time.
const CHARGES_AT_ONCE: usize = 50_000;

pub struct Trace {
    pub gpu_time: Graph,
    pub gpu_idle: Graph,
    pub host_wait: Graph,
    pub totals: Totals,
    /// How busy each GPU was.
    pub timeline: Vec<Series>,
    base_ns: u64,
    names: Names,
    threads: Threads,
    stacks: Tree,
    charges: Sorted<Charge>,
}

/// Shows its progress if stderr is a terminal.
pub fn read(path: &Path) -> Result<Trace> {
    let read = || {
        let file = File::open(path)?;
        let (bar, template) = match file.metadata()?.len() {
            0 => (ProgressBar::no_length(), "{msg} {decimal_bytes}"),
            size => {
                (ProgressBar::new(size), "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}")
            }
        };
        let bar = bar.with_style(ProgressStyle::with_template(template)?);
        let bar = bar.with_finish(ProgressFinish::AndClear).with_message("reading the trace");
        let gathered = gather(bar.wrap_read(file))?;
        bar.set_style(ProgressStyle::with_template("{spinner} joining kernels to their launches")?);
        bar.enable_steady_tick(Duration::from_millis(200));
        Trace::analyse(gathered)
    };
    read().with_context(|| format!("cannot read the trace {}", path.display()))
}

/// Also gives the time that the events count from.
fn gather(input: impl Read) -> Result<(Gathered, u64)> {
    let mut gathered = Gathered::default();
    let base_ns = document::walk(input, |event| gathered.add(event))?;
    let events = gathered.events;
    ensure!(events > 0, "it holds no trace events");
    ensure!(
        gathered.has_work(),
        "none of its {events} events is work on a GPU: \
         record it with torch.profiler and ProfilerActivity.CUDA"
    );
    Ok((gathered, base_ns))
}

impl Trace {
    pub fn from_reader(input: impl Read) -> Result<Self> {
        Self::analyse(gather(input)?)
    }

    fn analyse((gathered, base_ns): (Gathered, u64)) -> Result<Self> {
        let Gathered { names, threads, spans, work, scopes, mut totals, .. } = gathered;
        let (work, scopes, mut stacks) = (work.finish()?, scopes.finish()?, Tree::default());
        let no_launch = stacks.child(NodeId::ROOT, &label("[launch not in the trace]"));
        let (calls, moves) = nest::nest(spans.finish()?, &names, &mut stacks)?;
        let joiner = Joiner { names: &names, threads: &threads, totals: &mut totals, no_launch };
        let (runs, waits) = joiner.join(work, calls, scopes)?;
        let host_wait = waits::charge(waits, &runs, &names, &threads, &stacks)?;
        let (charges, timeline) =
            Accountant::new(&names, &threads, &mut totals).account(&runs, moves, base_ns)?;
        totals::add(&mut totals.start_unix_ns, base_ns);
        totals::add(&mut totals.end_unix_ns, base_ns);
        let mut trace = Self {
            gpu_time: Graph::new(Measure::GpuTime),
            gpu_idle: Graph::new(Measure::GpuIdle),
            host_wait,
            totals,
            timeline,
            base_ns,
            names,
            threads,
            stacks,
            charges,
        };
        trace.draw(&[], &Sorter::default().finish()?)?;
        Ok(trace)
    }

    pub fn graphs(&self) -> [&Graph; 3] {
        [&self.gpu_idle, &self.gpu_time, &self.host_wait]
    }

    /// Puts the GPU's work and gaps under the stacks that launched the work or ended the gaps.
    /// Nothing changes unless the answer is [`Overlap::Joined`].
    pub fn put_under(&mut self, host: &[HostLaunch]) -> Result<Overlap> {
        let (overlap, matches) = overlap::find(&self.charges, &self.threads, self.base_ns, host)?;
        if matches!(overlap, Overlap::Joined { .. }) {
            self.draw(host, &matches)?;
        }
        Ok(overlap)
    }

    fn draw(&mut self, host: &[HostLaunch], matches: &Sorted<Match>) -> Result<()> {
        let (mut time, mut idle) = (Graph::new(Measure::GpuTime), Graph::new(Measure::GpuIdle));
        let (unmatched, before) = ([label("[no eBPF stack]")], label("[before this launch]"));
        let (mut charges, mut matches) = (self.charges.cursor()?, matches.cursor()?);
        while charges.peek().is_some() {
            let mut sums = BTreeMap::new();
            while let Some(charge) = charges.pop_if(|_| sums.len() < CHARGES_AT_ONCE)? {
                let probe = matches.seek(charge.launch, |found| found.launch)?.map(|m| m.probe);
                let key = (charge.device, probe, charge.stack, charge.leaf);
                totals::add(sums.entry(key).or_default(), charge.ns);
            }
            for ((device, probe, stack, leaf), ns) in sums {
                let (device, leaf) = (label(&format!("GPU {device}")), &self.names[leaf].frame);
                let is_idle = leaf.kind == FrameKind::GpuIdle;
                let mut frames = vec![&device];
                if let Some(probe) = probe {
                    frames.extend(host[probe as usize].stack.iter());
                    frames.extend(is_idle.then_some(&before));
                } else if !host.is_empty() {
                    frames.extend(&unmatched);
                }
                frames.extend(self.stacks.stack(stack).into_iter().chain([leaf]));
                if is_idle { &mut idle } else { &mut time }.add(frames, ns);
            }
        }
        (self.gpu_time, self.gpu_idle) = (time, idle);
        Ok(())
    }

    /// Its totals, and what it lacks, in sentences.
    pub fn notes(&self) -> Vec<String> {
        let totals = &self.totals;
        let tally = |what, Tally { count, ns }| format!("{what} {count} ({})", duration(ns));
        let mut notes = vec![
            format!(
                "GPU work: {}, of them {}; {}; {}",
                tally("kernels", totals.kernels),
                tally("collectives", totals.collective_kernels),
                tally("copies", totals.copies),
                tally("fills", totals.fills),
            ),
            format!(
                "from each GPU's first work to its last: {} computing or copying, \
                 {} in collectives alone, {} idle",
                duration(totals.computing_ns),
                duration(totals.collective_only_ns),
                duration(totals.idle_ns),
            ),
        ];
        if totals.unjoined.count > 0 {
            notes.push(tally("GPU work with no launch of its own in the trace:", totals.unjoined));
        }
        if totals.untimed_events > 0 {
            notes.push(format!("events left out for a negative time: {}", totals.untimed_events));
        }
        if self.stacks.has_overflowed() {
            notes.push(format!("some of the trace's stacks are shown only as {OVERFLOW}"));
        }
        notes
    }
}

fn label(name: &str) -> Frame {
    Frame::new(FrameKind::Label, name)
}
