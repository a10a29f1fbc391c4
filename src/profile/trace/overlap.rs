//! Finds the eBPF stack of each launch in a trace.
//!
//! A probe fires inside the launch call that the trace records, on the same thread. The trace's
//! clock is the wall clock only roughly, as PyTorch derives it from the CPU's cycle counter, and
//! launches come microseconds apart, so the nearest probe is often another launch's. The launches'
//! rhythm is irregular, though. For each batch of them, the offset between the clocks is taken to
//! be the one that puts most probes inside calls. A probe that is still outside matches nothing.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::gaps::Charge;
use super::gather::{Thread, Threads};
use super::join::Launch;
use super::sorter::{Sorted, Sorter, record};
use crate::profile::flame::duration;
use crate::profile::graph::Frame;

const MAX_SKEW_NS: i64 = 5_000_000;
/// Older traces are in whole microseconds.
const ROUNDING_NS: i64 = 1000;
const BATCH: usize = 128;
/// How many more probes a new offset must explain. A few fit some offset by chance.
const LEAST_GAIN: usize = 8;

/// A launch as a probe saw it.
#[derive(Clone)]
pub struct HostLaunch {
    /// In the job's own pid namespace, as is `tid`.
    pub pid: u32,
    pub tid: u32,
    pub unix_ns: u64,
    /// Outermost frame first.
    pub stack: Arc<[Frame]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    Joined { matched: u64, launches: u64 },
    NoLaunches,
    OtherTime { apart_ns: u64 },
    OtherProcess { traced: u64, probed: u32 },
    NoMatch,
}

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match *self {
            Self::Joined { matched, launches } => {
                return write!(
                    f,
                    "{matched} of the trace's {launches} launches have an eBPF stack"
                );
            }
            Self::NoLaunches => "the probes saw no launch".into(),
            Self::OtherTime { apart_ns } => format!("the two are {} apart", duration(apart_ns)),
            Self::OtherProcess { traced, probed } => {
                format!("the trace is of pid {traced}, and the probes saw pid {probed}")
            }
            Self::NoMatch => "no launch is in both".into(),
        };
        write!(f, "the trace is shown apart from the eBPF stacks: {reason}")
    }
}

record! {
    Match {
        launch: Launch,
        /// Its place among the host's launches.
        probe: u64,
    }
}

/// A time on the trace's scale, and a place among the host's launches.
type Probe = (i64, u64);

pub fn find(
    charges: &Sorted<Charge>,
    threads: &Threads,
    base_ns: u64,
    host: &[HostLaunch],
) -> Result<(Overlap, Sorted<Match>)> {
    let on_trace_scale = |seen: &HostLaunch| seen.unix_ns.wrapping_sub(base_ns).cast_signed();
    let mut probes: HashMap<u32, Vec<Probe>> = HashMap::new();
    for (place, seen) in (0..).zip(host) {
        if let Some(thread) = threads.find(Thread { pid: seen.pid.into(), tid: seen.tid.into() }) {
            probes.entry(thread).or_default().push((on_trace_scale(seen), place));
        }
    }
    probes.values_mut().for_each(|probes| probes.sort_unstable());

    let (mut charges, mut matches) = (charges.cursor()?, Sorter::default());
    let (mut matched, mut launches, mut first, mut last) = (0, 0, i64::MAX, 0);
    let (mut offset, mut traced) = (0, None);
    while let Some(thread) = charges.peek().map(|c| c.launch).filter(|l| !l.is_missing()) {
        let (thread, mut batch) = (thread.thread, Vec::new());
        while batch.len() < BATCH
            && let Some(Charge { launch, .. }) = charges.pop_if(|c| c.launch.thread == thread)?
        {
            while charges.pop_if(|charge| charge.launch == launch)?.is_some() {}
            (first, last) = (first.min(launch.start as i64), last.max(launch.end as i64));
            batch.push(launch);
        }
        launches += batch.len() as u64;
        traced = traced.or(threads.pid(thread));
        let Some(probes) = probes.get(&thread) else { continue };
        offset = best_offset(&batch, probes, offset);
        for launch in batch {
            if let Some(probe) = probe_of(&launch, probes, offset) {
                matched += 1;
                matches.push(Match { launch, probe })?;
            }
        }
    }

    let times = || host.iter().map(on_trace_scale);
    let apart = |(a, b): (i64, i64)| a.saturating_sub(last).max(first.saturating_sub(b));
    let same_process = |seen: &HostLaunch| threads.all.iter().any(|t| t.pid == u64::from(seen.pid));
    let overlap = match (times().min().zip(times().max()).map(apart), traced) {
        _ if matched > 0 => Overlap::Joined { matched, launches },
        (None, _) => Overlap::NoLaunches,
        (Some(apart), Some(_)) if apart > 0 => Overlap::OtherTime { apart_ns: apart as u64 },
        (_, Some(traced)) if !host.iter().any(same_process) => {
            Overlap::OtherProcess { traced, probed: host[0].pid }
        }
        _ => Overlap::NoMatch,
    };
    Ok((overlap, matches.finish()?))
}

/// The probes from `early` after the call's start to `late` after its end.
fn around<'a>(call: &Launch, probes: &'a [Probe], early: i64, late: i64) -> &'a [Probe] {
    let (from, to) =
        ((call.start as i64).saturating_add(early), (call.end as i64).saturating_add(late));
    let probes = &probes[probes.partition_point(|&(time, _)| time < from)..];
    &probes[..probes.partition_point(|&(time, _)| time <= to)]
}

fn probe_of(call: &Launch, probes: &[Probe], offset: i64) -> Option<u64> {
    around(call, probes, offset, offset + ROUNDING_NS).first().map(|&(_, place)| place)
}

fn best_offset(batch: &[Launch], probes: &[Probe], current: i64) -> i64 {
    let hits = |offset| batch.iter().filter_map(|call| probe_of(call, probes, offset)).count();
    let needed = hits(current) + LEAST_GAIN;
    if needed > batch.len() {
        return current;
    }
    // Each probe near a call votes for the range of offsets that would put it inside.
    let mut edges = Vec::new();
    for call in batch {
        let mut voted_until = -MAX_SKEW_NS;
        for &(time, _) in around(call, probes, -MAX_SKEW_NS, MAX_SKEW_NS) {
            let from = (time - call.end as i64).max(voted_until);
            let to = (time - call.start as i64).min(MAX_SKEW_NS);
            if from < to {
                edges.extend([(from, 1), (to, -1)]);
                voted_until = to;
            }
        }
    }
    edges.sort_unstable();
    let ranges = edges.windows(2).scan(0, |votes, pair| {
        *votes += pair[0].1;
        Some((*votes, pair[0].0.midpoint(pair[1].0)))
    });
    let best = ranges.max_by_key(|&(votes, offset)| (votes, -(offset - current).abs()));
    best.map(|(_, offset)| offset).filter(|&offset| hits(offset) >= needed).unwrap_or(current)
}
