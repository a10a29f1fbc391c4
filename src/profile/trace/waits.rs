//! Charges each moment that a thread waited for a GPU to the work that was holding it up.
//!
//! That work was launched before the wait began, and was over when the wait ended. Work on the
//! awaited stream comes first. While that stream runs nothing, it is itself waiting for another.

use anyhow::Result;

use super::gather::{NOBODY, Threads};
use super::join::{Run, Wait};
use super::names::Names;
use super::sorter::Sorted;
use crate::profile::graph::{Frame, FrameKind, Graph, Measure, Tree};

/// A GPU's clock is mapped to the host's, and not exactly.
const CLOCK_SLACK_NS: u64 = 20_000;
/// More than a node's GPUs run at once. It bounds the cost of a trace that claims otherwise.
const MAX_AT_ONCE: usize = 1024;

pub fn charge(
    waits: Sorted<Wait>,
    runs: &Sorted<Run>,
    names: &Names,
    threads: &Threads,
    tree: &Tree,
) -> Result<Graph> {
    let mut graph = Graph::new(Measure::TracedHostWait);
    let mut charge = |wait: &Wait, run: Option<&Run>, ns| {
        let leaf = match run.map(|run| &names[run.name].frame) {
            Some(Frame { name, kind: FrameKind::GpuCollective }) => {
                Frame::new(FrameKind::Network, format!("waited for {name}"))
            }
            Some(Frame { name, .. }) => {
                Frame::new(FrameKind::GpuCall, format!("waited for {name}"))
            }
            None => Frame::new(FrameKind::Label, "[no awaited work was running]"),
        };
        graph.add(tree.stack(wait.stack).into_iter().chain([&leaf]), ns);
    };
    let (mut waits, mut runs) = (waits.cursor()?, runs.cursor()?);
    let (mut waiting, mut running, mut now) = (Vec::<Wait>::new(), Vec::<Run>::new(), 0);
    loop {
        waiting.retain(|wait| wait.end > now);
        running.retain(|run| run.end > now);
        while let Some(wait) = waits.pop_if(|wait| wait.start <= now)? {
            if waiting.len() < MAX_AT_ONCE {
                waiting.push(wait);
            } else {
                charge(&wait, None, wait.end - wait.start);
            }
        }
        while let Some(run) = runs.pop_if(|run| run.start <= now)? {
            if run.end > now && running.len() < MAX_AT_ONCE {
                running.push(run);
            }
        }
        let of_runs = running.iter().map(|run| run.end).chain(runs.peek().map(|run| run.start));
        let of_waits = waiting.iter().map(|wait| wait.end).chain(waits.peek().map(|w| w.start));
        let Some(next) = of_waits.chain(of_runs.filter(|_| !waiting.is_empty())).min() else {
            return Ok(graph);
        };
        for wait in &waiting {
            let awaited = running.iter().filter(|run| may_hold_up(run, wait, threads));
            charge(
                wait,
                awaited.max_by_key(|run| (run.stream == wait.stream, run.end)),
                next - now,
            );
        }
        now = next;
    }
}

fn may_hold_up(run: &Run, wait: &Wait, threads: &Threads) -> bool {
    // A copy from pageable memory returns once its last part is staged, and the GPU goes on.
    let is_own_copy = (run.launch.thread, run.launch.start) == (wait.thread, wait.start);
    (wait.device == NOBODY || wait.device == run.device)
        && (run.launch.is_missing() || threads.pid(run.launch.thread) == threads.pid(wait.thread))
        && run.launch.start <= wait.start
        && (is_own_copy || run.end <= wait.end + CLOCK_SLACK_NS)
}
