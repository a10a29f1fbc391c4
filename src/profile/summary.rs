//! What `viplane profile` prints: the causes of waiting, largest first.

use std::cmp::Reverse;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::counters::{Counters, Series, SeriesSummary};
use super::flame::duration;
use super::live::{self, Profile};
use super::trace::{self, IdleCause, Trace};
use super::waits::{Cause, Part};
use crate::report::{plain, write_table};

const PARTS_OF_A_CAUSE: usize = 10;

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    v: u32,
    /// Why the threads that drive the job waited. This is host time. Empty with only a trace.
    causes: Vec<HostCause>,
    /// Why the GPUs did not compute. Empty with no trace.
    gpu_causes: Vec<GpuCause>,
    host: Option<live::Totals>,
    gpu: Option<trace::Totals>,
    gpu_counters: Vec<SeriesSummary>,
    /// For people.
    notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct HostCause {
    cause: Cause,
    host_wait_ns: u64,
    /// Of all the causes' time.
    share: f64,
    /// The largest ten.
    parts: Vec<HostPart>,
}

#[derive(Serialize, JsonSchema)]
struct HostPart {
    #[serde(flatten)]
    part: Part,
    host_wait_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct GpuCause {
    cause: GpuWait,
    gpu_wait_ns: u64,
    /// Of all the causes' time.
    share: f64,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(untagged)]
enum GpuWait {
    Idle(IdleCause),
    Busy(BusyCause),
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum BusyCause {
    CollectiveKernel,
}

fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64 * 1e4).round() / 1e4
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn host_causes(profile: &Profile) -> Vec<HostCause> {
    let mut causes = Vec::new();
    for (&cause, parts) in &profile.account.causes {
        let host_wait_ns = parts.values().sum();
        let mut parts: Vec<_> =
            parts.iter().map(|(it, &ns)| HostPart { part: it.clone(), host_wait_ns: ns }).collect();
        parts.sort_by_key(|part| Reverse(part.host_wait_ns));
        parts.truncate(PARTS_OF_A_CAUSE);
        let share = share(host_wait_ns, profile.totals.waiting_ns);
        causes.push(HostCause { cause, host_wait_ns, share, parts });
    }
    causes.sort_by_key(|cause| Reverse(cause.host_wait_ns));
    causes
}

fn gpu_causes(totals: &trace::Totals) -> Vec<GpuCause> {
    let whole = totals.idle_ns.saturating_add(totals.collective_only_ns);
    let idle = totals.idle.iter().map(|idle| (GpuWait::Idle(idle.cause), idle.ns));
    let all = idle.chain([(GpuWait::Busy(BusyCause::CollectiveKernel), totals.collective_only_ns)]);
    let cause = |(cause, ns)| GpuCause { cause, gpu_wait_ns: ns, share: share(ns, whole) };
    let mut causes: Vec<_> = all.filter(|&(_, ns)| ns > 0).map(cause).collect();
    causes.sort_by_key(|cause| Reverse(cause.gpu_wait_ns));
    causes
}

fn host_notes(totals: &live::Totals) -> Vec<String> {
    let live::Totals { processes, threads, samples, frequency_hz, stacks, .. } = totals;
    let mut notes = vec![
        format!(
            "recorded {} of {}; processes: {processes}, threads: {threads}",
            duration(totals.duration_ns),
            totals.target
        ),
        format!(
            "threads that drive the job: {}; they ran for {} and waited for {}",
            totals.driving_threads,
            duration(totals.running_ns),
            duration(totals.waiting_ns)
        ),
        format!(
            "samples at {frequency_hz} Hz: {samples}; lost: {} samples, {} other records",
            totals.lost_samples,
            totals.lost_records.saturating_sub(totals.lost_samples)
        ),
        format!(
            "stacks: {}; cut short for lack of frame pointers: {}; too deep: {}",
            stacks.total, stacks.cut_short, stacks.too_deep
        ),
    ];
    if totals.lost_threads > 0 {
        notes.push(format!("threads that there was no room to follow: {}", totals.lost_threads));
    }
    notes
}

impl Summary {
    pub fn new(profile: Option<&Profile>, trace: Option<&Trace>, counters: &Counters) -> Self {
        let mut notes = profile.map(|profile| host_notes(&profile.totals)).unwrap_or_default();
        notes.extend(profile.iter().flat_map(|profile| &profile.notes).cloned());
        notes.extend(trace.iter().flat_map(|trace| trace.notes()));
        notes.extend(counters.notes.iter().cloned());
        Self {
            v: 1,
            causes: profile.map(host_causes).unwrap_or_default(),
            gpu_causes: trace.map(|trace| gpu_causes(&trace.totals)).unwrap_or_default(),
            host: profile.map(|profile| profile.totals.clone()),
            gpu: trace.map(|trace| trace.totals.clone()),
            gpu_counters: counters.series.iter().map(Series::summary).collect(),
            notes,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.causes.is_empty() {
            let row = |cause: &HostCause| {
                let (time, most) = (duration(cause.host_wait_ns), &cause.parts[0].part);
                [
                    cause.cause.describe().into(),
                    time,
                    percent(cause.share),
                    plain(&most.to_string()),
                ]
            };
            let titles = ["the host waited for", "host wait", "share", "most of all"];
            write_table(f, titles, self.causes.iter().map(row))?;
            writeln!(f)?;
        }
        if !self.gpu_causes.is_empty() {
            let row = |cause: &GpuCause| {
                let words = match cause.cause {
                    GpuWait::Idle(cause) => cause.describe(),
                    GpuWait::Busy(_) => "it ran only a collective's kernel",
                };
                [words.into(), duration(cause.gpu_wait_ns), percent(cause.share)]
            };
            let titles = ["the GPU waited while", "GPU wait", "share"];
            write_table(f, titles, self.gpu_causes.iter().map(row))?;
            writeln!(f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", plain(note)))
    }
}
