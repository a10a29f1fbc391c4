//! What the names in a trace mean. Each is kept once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use super::event::Category;
use super::totals::IdleCause;
use crate::profile::graph::{Frame, FrameKind};

const MAX_NAME_CHARS: usize = 2000;
const MAX_BYTES: usize = 16 << 20;
/// What a name takes beside its text.
const ENTRY_BYTES: usize = 100;

const DATA_LOADING: [&str; 3] =
    ["enumerate(DataLoader)", "enumerate(DataPipe)", "utils/data/dataloader.py"];
const COLLECTIVE_PREFIXES: [&str; 6] =
    ["nccl:", "gloo:", "mpi:", "c10d::", "_c10d_functional::", "record_param_comms"];
const ALLOCATING: [&str; 6] = ["Malloc", "Alloc", "Free", "HostRegister", "MemCreate", "MemMap"];

/// Whether a call returns only when the GPU has got somewhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    Never,
    /// An asynchronous copy.
    WithPageableMemory,
    Always,
}

pub struct Name {
    pub frame: Frame,
    /// What is to blame if the GPU runs dry while a thread is in here.
    pub cause: Option<IdleCause>,
    pub blocks: Blocks,
}

/// The first ids are those of [`IdleCause::ALL`].
pub struct Names {
    all: Vec<Name>,
    ids: HashMap<u8, HashMap<Arc<str>, u32>>,
    bytes: usize,
}

impl Default for Names {
    fn default() -> Self {
        let idle = |cause: IdleCause| Name {
            frame: Frame::new(FrameKind::GpuIdle, format!("GPU idle: {}", cause.describe())),
            cause: Some(cause),
            blocks: Blocks::Never,
        };
        Self { all: IdleCause::ALL.map(idle).into(), ids: HashMap::new(), bytes: 0 }
    }
}

impl Names {
    pub fn id(&mut self, category: Category, name: &str) -> u32 {
        let ids = self.ids.entry(category as u8).or_default();
        let mut name = without_serial(name);
        if name.len() > MAX_NAME_CHARS {
            name = format!("{name:.MAX_NAME_CHARS$}").into();
        }
        if self.bytes >= MAX_BYTES && !ids.contains_key(&*name) {
            name = "[too many different names]".into();
        }
        if let Some(&id) = ids.get(&*name) {
            return id;
        }
        self.bytes += name.len() + ENTRY_BYTES;
        let (name, id) = (Arc::<str>::from(name), self.all.len() as u32);
        ids.insert(name.clone(), id);
        self.all.push(interpret(category, name));
        id
    }
}

impl Index<u32> for Names {
    type Output = Name;

    fn index(&self, id: u32) -> &Name {
        &self.all[id as usize]
    }
}

/// Step numbers and objects' addresses would keep equal stacks apart.
fn without_serial(name: &str) -> Cow<'_, str> {
    if name.starts_with("ProfilerStep#") {
        return "ProfilerStep".into();
    }
    match name.starts_with('<').then(|| name.rsplit_once(" at 0x")).flatten() {
        Some((object, _)) => format!("{object}>").into(),
        None => name.strip_prefix("void ").unwrap_or(name).into(),
    }
}

fn interpret(category: Category, name: Arc<str>) -> Name {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let synchronises = has(&["Synchronize"]);
    let (kind, cause) = match category {
        Category::Kernel if has(&["nccl", "rccl", "msccl"]) => (FrameKind::GpuCollective, None),
        Category::Kernel => (FrameKind::Gpu, None),
        Category::Copy | Category::Fill | Category::SyncScope => (FrameKind::GpuMemory, None),
        Category::Call if synchronises => (FrameKind::GpuCall, Some(IdleCause::Synchronising)),
        Category::Call if has(&ALLOCATING) => (FrameKind::GpuCall, Some(IdleCause::Allocating)),
        Category::Call => (FrameKind::GpuCall, Some(IdleCause::Driver)),
        Category::Python => (FrameKind::Cpu, has(&DATA_LOADING).then_some(IdleCause::DataLoading)),
        _ if has(&DATA_LOADING) => (FrameKind::Operator, Some(IdleCause::DataLoading)),
        _ if COLLECTIVE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
            (FrameKind::Network, Some(IdleCause::Collective))
        }
        // Old versions give annotations the category of operators.
        Category::Operator if &*name != "ProfilerStep" => {
            (FrameKind::Operator, Some(IdleCause::Operators))
        }
        Category::Operator | Category::Annotation => (FrameKind::Operator, None),
    };
    let blocks = match (category, has(&["Memcpy"]) && !has(&["Node"])) {
        (Category::Call, true) if has(&["Async"]) => Blocks::WithPageableMemory,
        (Category::Call, copies) if copies || synchronises => Blocks::Always,
        _ => Blocks::Never,
    };
    Name { frame: Frame { name, kind }, cause, blocks }
}
