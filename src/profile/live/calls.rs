//! What a call to a GPU's driver or to a collective means for its process.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::functions::{Function, Role};
use super::intf::stack_record;
use super::stacks::Stacks;
use crate::profile::graph::{Frame, FrameKind, Graph, Measure, NodeId, Tree};
use crate::profile::trace::HostLaunch;
use crate::profile::waits::{State, StreamId, Streams, Work};

/// They take 24 bytes each until a trace is joined to them.
const MAX_KEPT_LAUNCHES: usize = 4_000_000;

struct Launch {
    time_ns: u64,
    inner_pid: u32,
    inner_tid: u32,
    stack: NodeId,
}

#[derive(Default)]
pub struct Calls {
    pub counts: BTreeMap<Arc<str>, u64>,
    /// By process.
    streams: HashMap<u32, Streams>,
    /// By thread: the kernel that the CUDA runtime is about to hand to the driver, and its stack.
    announced: HashMap<u32, (Option<Arc<str>>, NodeId)>,
    /// By the stack and the kernel's name.
    launch_counts: HashMap<(NodeId, Option<Arc<str>>), u64>,
    launches: Option<Vec<Launch>>,
}

impl Calls {
    pub fn new(keeps_launches: bool) -> Self {
        Self { launches: keeps_launches.then(Vec::new), ..Self::default() }
    }

    /// Gives the thread's state until it returns, if the function blocks.
    pub fn note(
        &mut self,
        function: &Function,
        record: &stack_record,
        stack: NodeId,
        stacks: &Stacks,
    ) -> Option<State> {
        *self.counts.entry(function.name.clone()).or_default() += 1;
        let (head, arguments) = (&record.head, &record.arguments);
        let stream = |at: usize| StreamId::new(arguments[at], head.tid, function.has_thread_stream);
        let kernel_name = |at: usize| {
            let (file, offset) = stacks.code(head.pid)?.file_at(arguments[at])?;
            Some(file.name_at(offset).replace("__device_stub__", "").into())
        };
        let work =
            |name, stack, at| Work { name, stack, stream: stream(at), time_ns: head.time_ns };
        let announced = self.announced.remove(&head.tid).unwrap_or((None, stack));
        let streams = self.streams.entry(head.pid).or_default();
        let awaits = |pending| Some(State::AwaitsGpu(Arc::new(pending)));

        let mut launched = None;
        match function.role {
            Role::Launch(at) => launched = Some((at, announced)),
            Role::LaunchWithConfig => launched = Some((0, announced)),
            Role::LaunchStub(at) => launched = Some((at, (kernel_name(0), stack))),
            Role::NameLaunch(at) => drop(self.announced.insert(head.tid, (kernel_name(at), stack))),
            Role::QueueCollective(at) => {
                streams.queue_collective(work(function.name.clone(), stack, at));
            }
            Role::RecordEvent => streams.record_event(arguments[0], stream(1)),
            Role::StreamWaitsForEvent => streams.order_after(stream(0), arguments[1]),
            Role::WaitForStream => return awaits(streams.await_stream(stream(0))),
            Role::WaitForEvent => return awaits(streams.await_event(arguments[0])),
            Role::WaitForDevice => return awaits(streams.await_device()),
            Role::Collective | Role::RunSubmitted => {
                return Some(State::InCollective(function.name.clone()));
            }
            Role::SubmitCollective => {}
        }
        let (at, (name, stack)) = launched?;
        streams.launch(work(name.clone().unwrap_or_else(|| function.name.clone()), stack, at));
        *self.launch_counts.entry((stack, name)).or_default() += 1;
        if let Some(kept) = self.launches.as_mut().filter(|kept| kept.len() < MAX_KEPT_LAUNCHES) {
            let stack_record { inner_pid, inner_tid, .. } = *record;
            kept.push(Launch { time_ns: head.time_ns, inner_pid, inner_tid, stack });
        }
        None
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.announced.remove(&tid);
    }

    /// Also at an exec.
    pub fn end_process(&mut self, pid: u32) {
        self.streams.remove(&pid);
    }

    pub fn launch_graph(&self, stacks: &Tree) -> Graph {
        let mut graph = Graph::new(Measure::Launches);
        for ((stack, name), &count) in &self.launch_counts {
            let kernel = name.clone().map(|name| Frame::new(FrameKind::GpuCall, name));
            graph.add(stacks.stack(*stack).into_iter().chain(&kernel), count);
        }
        graph
    }

    pub fn host_launches(&self, stacks: &Tree, wall_offset_ns: u64) -> Vec<HostLaunch> {
        let mut spelt_out = HashMap::<NodeId, Arc<[Frame]>>::new();
        let frames = |&node: &NodeId| stacks.stack(node).into_iter().cloned().collect();
        let launch = |launch: &Launch| HostLaunch {
            pid: launch.inner_pid,
            tid: launch.inner_tid,
            unix_ns: launch.time_ns.wrapping_add(wall_offset_ns),
            stack: spelt_out.entry(launch.stack).or_insert_with_key(frames).clone(),
        };
        self.launches.iter().flatten().map(launch).collect()
    }
}
