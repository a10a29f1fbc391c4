//! The functions that are probed, wherever a process maps them. Numbers are places among a
//! function's arguments, counted in registers from 0.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::intf::probe_flag;
use super::sys::Site;
use crate::profile::graph::{Frame, FrameKind};
use crate::profile::symbols::ElfFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Queues a kernel or a graph on this stream.
    Launch(usize),
    /// A launch whose first argument is a `CUlaunchConfig`.
    LaunchWithConfig,
    /// A launch whose first argument is the kernel's stub in the host's code, which names it.
    LaunchStub(usize),
    /// The CUDA runtime is about to launch the kernel whose stub is this argument.
    NameLaunch(usize),
    /// Queues a collective on this stream.
    QueueCollective(usize),
    /// Takes an event and a stream.
    RecordEvent,
    /// Takes a stream and an event.
    StreamWaitsForEvent,
    WaitForStream,
    WaitForEvent,
    WaitForDevice,
    /// Returns when the collective is done.
    Collective,
    /// Hands a collective to another thread.
    SubmitCollective,
    /// That thread's, and only in a file where Gloo's own functions have no symbols.
    RunSubmitted,
}

pub struct Function {
    pub name: Arc<str>,
    pub role: Role,
    /// Stream 0 is the calling thread's own.
    pub has_thread_stream: bool,
}

/// Each also has a form for per-thread default streams, which ends in `_ptsz` or `_spt`.
const GPU: [(&str, Role); 36] = [
    ("cuLaunchKernel", Role::Launch(8)),
    ("cuLaunchCooperativeKernel", Role::Launch(8)),
    ("cuLaunchKernelEx", Role::LaunchWithConfig),
    ("cuGraphLaunch", Role::Launch(1)),
    ("cuEventRecord", Role::RecordEvent),
    ("cuEventRecordWithFlags", Role::RecordEvent),
    ("cuStreamWaitEvent", Role::StreamWaitsForEvent),
    ("cuStreamSynchronize", Role::WaitForStream),
    ("cuEventSynchronize", Role::WaitForEvent),
    ("cuCtxSynchronize", Role::WaitForDevice),
    ("cuCtxSynchronize_v2", Role::WaitForDevice),
    ("cuMemcpyDtoH_v2", Role::WaitForDevice),
    ("cudaLaunchKernel", Role::NameLaunch(0)),
    ("cudaLaunchKernelExC", Role::NameLaunch(1)),
    ("hipLaunchKernel", Role::LaunchStub(7)),
    ("hipExtLaunchKernel", Role::LaunchStub(7)),
    ("hipLaunchCooperativeKernel", Role::LaunchStub(7)),
    ("hipModuleLaunchKernel", Role::Launch(8)),
    ("hipExtModuleLaunchKernel", Role::Launch(8)),
    ("hipGraphLaunch", Role::Launch(1)),
    ("hipEventRecord", Role::RecordEvent),
    ("hipStreamWaitEvent", Role::StreamWaitsForEvent),
    ("hipStreamSynchronize", Role::WaitForStream),
    ("hipEventSynchronize", Role::WaitForEvent),
    ("hipDeviceSynchronize", Role::WaitForDevice),
    ("hipMemcpyDtoH", Role::WaitForDevice),
    ("ncclAllReduce", Role::QueueCollective(6)),
    ("ncclAllGather", Role::QueueCollective(5)),
    ("ncclReduceScatter", Role::QueueCollective(6)),
    ("ncclBroadcast", Role::QueueCollective(6)),
    ("ncclBcast", Role::QueueCollective(5)),
    ("ncclReduce", Role::QueueCollective(7)),
    ("ncclAlltoAll", Role::QueueCollective(5)),
    ("ncclAllToAll", Role::QueueCollective(5)),
    ("ncclSend", Role::QueueCollective(5)),
    ("ncclRecv", Role::QueueCollective(5)),
];

/// The last three end those that do not block.
const MPI: &str = "Allreduce Allgather Allgatherv Reduce_scatter Reduce_scatter_block Alltoall \
                   Alltoallv Bcast Reduce Gather Scatter Barrier Wait Waitall Waitany";
const GLOO: &str = "allreduce allgather allgatherv alltoall alltoallv broadcast reduce \
                    reduce_scatter gather scatter barrier";

/// A function's place here is its name in the kernel. With each goes the start of its symbol.
static ALL: LazyLock<(Vec<Function>, HashMap<String, u16>)> = LazyLock::new(|| {
    let (mut functions, mut symbols) = (Vec::new(), HashMap::new());
    let mut add = |symbol: String, name: &str, role, has_thread_stream| {
        symbols.insert(symbol, functions.len() as u16);
        functions.push(Function { name: name.into(), role, has_thread_stream });
    };
    for (name, role) in GPU {
        for suffix in ["", "_ptsz", "_spt"] {
            add(format!("{name}{suffix}"), name, role, !suffix.is_empty());
        }
    }
    for name in MPI.split_whitespace() {
        for prefix in ["MPI", "PMPI"] {
            add(format!("{prefix}_{name}"), &format!("MPI_{name}"), Role::Collective, false);
        }
    }
    for name in GLOO.split_whitespace() {
        let (mangled, shown) = (format!("{}{name}E", name.len()), format!("gloo::{name}"));
        add(format!("_ZN4gloo{mangled}"), &shown, Role::Collective, false);
        let shown = format!("c10d::ProcessGroupGloo::{name}");
        add(format!("_ZN4c10d16ProcessGroupGloo{mangled}"), &shown, Role::SubmitCollective, false);
    }
    let execute = "_ZN4c10d16ProcessGroupGloo9AsyncWork7executeE";
    add(execute.into(), "gloo::work", Role::RunSubmitted, false);
    (functions, symbols)
});

pub fn by_id(id: u16) -> Option<&'static Function> {
    ALL.0.get(usize::from(id))
}

/// A C++ function is known without its parameters' types, which change between releases.
pub fn id_of(symbol: &[u8]) -> Option<u16> {
    const STARTS: [&[u8]; 7] =
        [b"cu", b"hip", b"nccl", b"MPI_", b"PMPI_", b"_ZN4gloo", b"_ZN4c10d16ProcessGroupGloo"];
    if !STARTS.iter().any(|start| symbol.starts_with(start)) {
        return None;
    }
    // Such as `.cold`: a part that is jumped to, and not called.
    let symbol = str::from_utf8(symbol).ok().filter(|symbol| !symbol.contains('.'))?;
    let known = if symbol.starts_with("_Z") { &symbol[..=symbol.find('E')?] } else { symbol };
    ALL.1.get(known).copied()
}

pub fn sites(file: &ElfFile) -> Vec<Site> {
    let found = file.marked.iter().filter_map(|&(offset, id)| Some((offset, id, by_id(id)?.role)));
    let has_collectives = found.clone().any(|(.., role)| role == Role::Collective);
    let wanted = found.filter(|&(.., role)| role != Role::RunSubmitted || !has_collectives);
    wanted
        .map(|(offset, id, role)| Site { offset, cookie: (u32::from(id) | role.flags()).into() })
        .collect()
}

impl Function {
    pub fn frame(&self) -> Frame {
        let is_collective = self.role.is_collective_in_progress()
            || matches!(self.role, Role::QueueCollective(_) | Role::SubmitCollective);
        let kind = if is_collective { FrameKind::Network } else { FrameKind::GpuCall };
        Frame::new(kind, self.name.clone())
    }
}

/// Whether a process that maps this file hands its collectives to threads that do nothing else.
pub fn submits_collectives(file: &ElfFile) -> bool {
    file.marked.iter().any(|&(_, id)| by_id(id).is_some_and(|it| it.role == Role::SubmitCollective))
}

impl Role {
    pub fn blocks(self) -> bool {
        self.is_collective_in_progress()
            || matches!(self, Self::WaitForStream | Self::WaitForEvent | Self::WaitForDevice)
    }

    pub fn is_collective_in_progress(self) -> bool {
        matches!(self, Self::Collective | Self::RunSubmitted)
    }

    fn flags(self) -> u32 {
        match self {
            Self::LaunchWithConfig => probe_flag::PROBE_HAS_CONFIG.0,
            _ if self.blocks() => probe_flag::PROBE_BLOCKS.0,
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_name_their_functions() {
        let name = |symbol: &str| id_of(symbol.as_bytes()).map(|id| &*by_id(id).unwrap().name);
        assert_eq!(name("cuLaunchKernel_ptsz"), Some("cuLaunchKernel"));
        assert_eq!(name("PMPI_Allreduce"), Some("MPI_Allreduce"));
        assert_eq!(name("_ZN4gloo9allreduceERKNS_16AllreduceOptionsE"), Some("gloo::allreduce"));
        assert_eq!(name("_ZN4gloo6reduceERNS_13ReduceOptionsE.cold"), None);
        assert_eq!(name("_ZN4gloo16AllreduceOptions6setTagEj"), None);
        assert_eq!(name("curl_easy_init"), None);
    }
}
