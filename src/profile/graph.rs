//! Weighted stacks. A graph has one measure, so that unlike times are never added into one width.

use std::collections::HashMap;
use std::sync::Arc;

/// Bounds a graph's memory. Stacks that come later are counted under [`OVERFLOW`].
const MAX_NODES: usize = 250_000;
pub const OVERFLOW: &str = "[too many different stacks]";

/// What a frame stands for, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    /// A process, a thread, a device, or a remark such as `[unknown]`.
    Label,
    /// The job's own code.
    Cpu,
    /// The operating system's code.
    System,
    /// A framework's operator or annotation.
    Operator,
    /// A thread off the CPU, for neither the network nor the GPU.
    Wait,
    /// A thread in a collective or waiting for a socket.
    Network,
    /// A thread in a call to the GPU's driver, or waiting for the GPU.
    GpuCall,
    /// A kernel that computes.
    Gpu,
    /// A copy or a fill that the GPU does.
    GpuMemory,
    /// A kernel of NCCL or RCCL, which runs for as long as it waits for its peers.
    GpuCollective,
    GpuIdle,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub name: Arc<str>,
    pub kind: FrameKind,
}

impl Frame {
    pub fn new(kind: FrameKind, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), kind }
    }
}

/// What a width measures. Weights are nanoseconds, except those of `Launches`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Measure {
    /// Time that the threads which drive the job waited, by cause.
    HostWait,
    /// Threads' time on and off the CPU.
    HostTime,
    /// Threads' time in calls that wait for the GPU, as a trace tells it.
    TracedHostWait,
    Launches,
    GpuTime,
    GpuIdle,
}

impl Measure {
    /// The first frame of its folded stacks. It ends with their unit.
    pub fn key(self) -> &'static str {
        match self {
            Self::HostWait => "host_wait_ns",
            Self::HostTime => "host_time_ns",
            Self::TracedHostWait => "traced_host_wait_ns",
            Self::Launches => "launches",
            Self::GpuTime => "gpu_time_ns",
            Self::GpuIdle => "gpu_idle_ns",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// The empty stack.
    pub const ROOT: Self = Self(0);

    /// Its place in [`Tree::weights`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
struct Node {
    frame: Frame,
    parent: NodeId,
    /// Without its descendants'.
    weight: u64,
}

/// Stacks that share their common beginnings. A parent's id is lower than its children's.
#[derive(Clone, Debug)]
pub struct Tree {
    nodes: Vec<Node>,
    children: HashMap<(NodeId, Frame), NodeId>,
}

impl Default for Tree {
    fn default() -> Self {
        let frame = Frame::new(FrameKind::Label, "all");
        Self {
            nodes: vec![Node { frame, parent: NodeId::ROOT, weight: 0 }],
            children: HashMap::new(),
        }
    }
}

impl Tree {
    pub fn child(&mut self, parent: NodeId, frame: &Frame) -> NodeId {
        let mut key = (parent, frame.clone());
        if self.nodes.len() >= MAX_NODES && !self.children.contains_key(&key) {
            key = (NodeId::ROOT, Frame::new(FrameKind::Label, OVERFLOW));
        }
        *self.children.entry(key).or_insert_with_key(|(parent, frame)| {
            self.nodes.push(Node { frame: frame.clone(), parent: *parent, weight: 0 });
            NodeId(self.nodes.len() as u32 - 1)
        })
    }

    pub fn has_overflowed(&self) -> bool {
        self.nodes.len() > MAX_NODES
    }

    pub fn frame(&self, node: NodeId) -> &Frame {
        &self.nodes[node.index()].frame
    }

    pub fn parent(&self, node: NodeId) -> NodeId {
        self.nodes[node.index()].parent
    }

    /// Outermost frame first, without the root.
    pub fn stack(&self, node: NodeId) -> Vec<&Frame> {
        let upward = std::iter::successors(Some(node), |&node| Some(self.parent(node)));
        let mut frames: Vec<_> =
            upward.take_while(|&node| node != NodeId::ROOT).map(|node| self.frame(node)).collect();
        frames.reverse();
        frames
    }

    /// Each node, parents first, with the weight of the stacks that end there.
    pub fn weights(&self) -> impl DoubleEndedIterator<Item = (NodeId, u64)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(at, node)| (NodeId(at as u32), node.weight))
    }
}

#[derive(Clone, Debug)]
pub struct Graph {
    pub measure: Measure,
    tree: Tree,
}

impl Graph {
    pub fn new(measure: Measure) -> Self {
        Self { measure, tree: Tree::default() }
    }

    /// `stack` has its outermost frame first.
    pub fn add<'a>(&mut self, stack: impl IntoIterator<Item = &'a Frame>, weight: u64) {
        let leaf = stack.into_iter().fold(NodeId::ROOT, |node, frame| self.tree.child(node, frame));
        let sum = &mut self.tree.nodes[leaf.index()].weight;
        *sum = sum.saturating_add(weight);
    }

    pub fn total(&self) -> u64 {
        self.tree.weights().fold(0, |sum, (_, weight)| sum.saturating_add(weight))
    }

    /// The stacks that have a weight.
    pub fn stacks(&self) -> impl Iterator<Item = (Vec<&Frame>, u64)> {
        let weighted = self.tree.weights().filter(|&(_, weight)| weight > 0);
        weighted.map(|(node, weight)| (self.tree.stack(node), weight))
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }
}
