//! The processes that hold sockets.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::IpAddr;
use std::rc::Rc;

use procfs::process::{FDTarget, Process};

use crate::policy::Owner;

/// PyTorch's own are among them because some builds link NCCL statically.
const COLLECTIVE_LIBRARIES: [&str; 9] = [
    "/libnccl",
    "/librccl",
    "/libgloo",
    "/libmpi",
    "/libucp.",
    "/libuct.",
    "/libfabric.",
    "/libtorch_cuda",
    "/libtorch_hip",
];

pub struct Holder {
    pid: i32,
    /// All but the user, which is each socket's own.
    pub identity: Owner,
    pub inodes: HashSet<u64>,
    /// The hosts that have connected to it as a rank would.
    pub ranks: OnceCell<HashSet<IpAddr>>,
    in_job: OnceCell<bool>,
}

impl Holder {
    fn new(process: &Process, inodes: HashSet<u64>) -> Self {
        let mut cgroups = process.cgroups().map(|all| all.0).unwrap_or_default();
        cgroups.sort_by_key(|cgroup| cgroup.hierarchy);
        let mut cgroups: Vec<String> = cgroups.into_iter().map(|cgroup| cgroup.pathname).collect();
        let mut seen = HashSet::new();
        cgroups.retain(|cgroup| seen.insert(cgroup.clone()));

        let program = process.exe().ok().and_then(|path| {
            Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        });
        let (pid, name) = (process.pid(), process.stat().ok().map(|stat| stat.comm));
        Self {
            pid,
            identity: Owner { uid: 0, pid: Some(pid), process: name, program, cgroups },
            inodes,
            ranks: OnceCell::new(),
            in_job: OnceCell::new(),
        }
    }

    pub fn maps_collective_library(&self) -> bool {
        *self.in_job.get_or_init(|| {
            let maps = fs::read(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
            let is_library =
                |file: &str| COLLECTIVE_LIBRARIES.iter().any(|name| file.starts_with(name));
            String::from_utf8_lossy(&maps)
                .lines()
                .any(|line| line.rfind('/').is_some_and(|at| is_library(&line[at..])))
        })
    }
}

/// In rising order, which mostly puts a parent before the children that inherit its sockets.
pub fn all_pids() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Searches the `likely` processes first, and stops once every inode is found.
pub fn holders(mut wanted: HashSet<u64>, likely: Vec<i32>) -> HashMap<u64, Rc<Holder>> {
    let (mut holders, mut searched) = (HashMap::new(), HashSet::new());
    for pid in likely.into_iter().chain(all_pids()).filter(|&pid| searched.insert(pid)) {
        if wanted.is_empty() {
            break;
        }
        let Ok(process) = Process::new(pid) else { continue };
        let socket = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
        let files = process.fd().into_iter().flatten().flatten();
        let inodes: HashSet<u64> = files.filter_map(|file| socket(file.target)).collect();
        let held: Vec<u64> = inodes.iter().copied().filter(|inode| wanted.remove(inode)).collect();
        if !held.is_empty() {
            let holder = Rc::new(Holder::new(&process, inodes));
            holders.extend(held.into_iter().map(|inode| (inode, holder.clone())));
        }
    }
    holders
}
