//! Turns the addresses in a record into a stack of names.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::functions;
use super::intf::{profile_limit, record_kind, stack_record};
use crate::host::monotonic_nanos;
use crate::profile::graph::{Frame, FrameKind, NodeId, Tree};
use crate::profile::symbols::{AddressSpace, Files, KernelSymbols};
use crate::profile::waits::Stack;

/// In one process.
const MAX_REMEMBERED: usize = 16_384;
/// The tracepoint's own frames, between the scheduler and the program.
const TRACING: [&str; 4] = ["bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];
/// Every wait ends in these, and the stack of one that was found at the start lacks them.
const SCHEDULER: [&str; 2] = ["schedule", "__schedule"];
const THREAD_STARTS: [&str; 4] = ["_start", "main", "start_thread", "runtime.goexit"];
/// As a perf map names them.
const LOADERS: [&str; 2] = ["DataLoaderIter.", "DatasetFetcher."];

/// How a walk of the frame pointers ended.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Whole,
    CutShort,
    TooDeep,
}

/// A stack, or the outer part of one.
#[derive(Clone, Copy)]
pub struct Walked {
    pub stack: Stack,
    /// `None` while it has only its process and thread.
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct StackCounts {
    pub total: u64,
    /// The walk stopped before the thread's first function, for lack of frame pointers.
    pub cut_short: u64,
    /// They have more frames than are kept.
    pub too_deep: u64,
}

#[derive(Default)]
struct Space {
    code: AddressSpace,
    /// As the last record gave it.
    code_pages: u64,
    read_ns: u64,
    /// By the outer part, the kind of the last frame, and the addresses.
    remembered: HashMap<(NodeId, bool, Vec<u64>), Walked>,
}

pub struct Stacks {
    pub tree: Tree,
    pub counts: StackCounts,
    pub files: Files,
    pub kernel: KernelSymbols,
    spaces: HashMap<u32, Space>,
}

impl Stacks {
    pub fn new() -> Self {
        Self {
            tree: Tree::default(),
            counts: StackCounts::default(),
            files: Files::new(functions::id_of),
            kernel: KernelSymbols::read(),
            spaces: HashMap::new(),
        }
    }

    pub fn begin_process(&mut self, pid: u32, parent: u32) {
        let code = self.spaces.get(&parent).map(|parent| parent.code.forked()).unwrap_or_default();
        self.spaces.insert(pid, Space { code, ..Space::default() });
    }

    pub fn exec(&mut self, pid: u32, time_ns: u64) {
        self.spaces.retain(|&known, space| known != pid || space.read_ns > time_ns);
    }

    pub fn end_process(&mut self, pid: u32) {
        self.spaces.remove(&pid);
    }

    /// Unless that was done after `time_ns`. True if it was done now.
    pub fn read_code(&mut self, pid: u32, tid: u32, time_ns: u64) -> bool {
        let space = self.spaces.entry(pid).or_default();
        let is_due = space.read_ns <= time_ns;
        if is_due {
            space.read_ns = monotonic_nanos();
            space.code.refresh(tid, &mut self.files);
            space.remembered.clear();
        }
        is_due
    }

    /// Like `read_code`, if the record shows that the code has changed.
    pub fn follow_code(&mut self, record: &stack_record) -> bool {
        let (head, pages) = (&record.head, record.code_pages);
        let known = &mut self.spaces.entry(head.pid).or_default().code_pages;
        // A process that is ending has none.
        let has_changed = pages != 0 && std::mem::replace(known, pages) != pages;
        has_changed && self.read_code(head.pid, head.tid, head.time_ns)
    }

    pub fn code(&self, pid: u32) -> Option<&AddressSpace> {
        self.spaces.get(&pid).map(|space| &space.code)
    }

    pub fn root(&mut self, process: String, thread: String) -> Walked {
        let labels = [process, thread].map(|name| Frame::new(FrameKind::Label, name));
        let node = labels.iter().fold(NodeId::ROOT, |node, label| self.tree.child(node, label));
        Walked { stack: Stack { node, is_loading: false }, ending: None }
    }

    /// The record's frames below `outer`. `callee` takes the place of the innermost.
    pub fn walk(&mut self, record: &stack_record, outer: Walked, callee: Option<&Frame>) -> Walked {
        let addresses = [record.user_addresses(), record.kernel_addresses()].concat();
        let key = (outer.stack.node, callee.is_some(), addresses);
        let known = self.spaces.entry(record.head.pid).or_default().remembered.get(&key).copied();
        let walked = known.unwrap_or_else(|| self.spell_out(record, outer, callee));
        if known.is_none() {
            let remembered = &mut self.spaces.entry(record.head.pid).or_default().remembered;
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(key, walked);
        }
        self.counts.total += 1;
        self.counts.cut_short += u64::from(walked.ending == Some(Ending::CutShort));
        self.counts.too_deep += u64::from(walked.ending == Some(Ending::TooDeep));
        walked
    }

    fn spell_out(
        &mut self,
        record: &stack_record,
        outer: Walked,
        callee: Option<&Frame>,
    ) -> Walked {
        let code = &mut self.spaces.entry(record.head.pid).or_default().code;
        let (mut names, ending) = user_frames(code, record);
        let mut frames = Vec::new();
        match (outer.ending, ending) {
            // The call's own frame is already there.
            (Some(_), _) => {
                drop(names.pop_if(|name| *name == self.tree.frame(outer.stack.node).name))
            }
            (None, Ending::Whole) => {}
            (None, Ending::CutShort) => frames.push(Frame::new(FrameKind::Label, "[cut short]")),
            (None, Ending::TooDeep) => frames.push(Frame::new(FrameKind::Label, "[too deep]")),
        }
        let is_loading = names.iter().any(|name| LOADERS.iter().any(|part| name.contains(part)));
        let callers = names.into_iter().skip(callee.is_some().into()).rev();
        frames.extend(callers.map(|name| Frame::new(FrameKind::Cpu, name)).chain(callee.cloned()));

        let kernel = record.kernel_addresses().iter().rev();
        let kernel = kernel.filter_map(|&address| self.kernel.name_at(address.saturating_sub(1)));
        let is_wait = record_kind(record.head.kind) == record_kind::RECORD_OFF_CPU;
        let ends = TRACING.iter().chain(SCHEDULER.iter().filter(|_| is_wait));
        let kernel = kernel.take_while(|name| !ends.clone().any(|start| name.starts_with(start)));
        frames.extend(kernel.map(|name| Frame::new(FrameKind::System, name.clone())));

        let node = frames.iter().fold(outer.stack.node, |node, frame| self.tree.child(node, frame));
        let stack = Stack { node, is_loading: is_loading || outer.stack.is_loading };
        Walked { stack, ending: outer.ending.or(Some(ending)) }
    }
}

/// The innermost first. Where code uses the frame pointer for something else, the walk finds what
/// is not code, and stops.
fn user_frames(code: &mut AddressSpace, record: &stack_record) -> (Vec<Arc<str>>, Ending) {
    // A return address may be past the end of its function.
    let places =
        (0..).zip(record.user_addresses()).map(|(depth, at)| at.wrapping_sub(depth.min(1)));
    let mut names: Vec<_> =
        places.clone().map_while(|place| code.name_at(place, record.inner_pid)).collect();

    // The C library starts every thread, and is often stripped of the names that would say so.
    let is_libc = |place| Some(code.file_at(place)?.0.is_c_library());
    let in_libc: Vec<_> = places.take(names.len()).filter_map(is_libc).collect();
    let ending = if names.len() == profile_limit::MAX_USER_FRAMES.0 as usize {
        Ending::TooDeep
    } else if in_libc.last() == Some(&true) && in_libc.contains(&false)
        || names.iter().any(|name| THREAD_STARTS.contains(&&**name))
    {
        Ending::Whole
    } else {
        Ending::CutShort
    };
    if names.is_empty() {
        names.push("[unknown]".into());
    }
    (names, ending)
}
