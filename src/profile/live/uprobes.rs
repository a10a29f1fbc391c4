//! Puts uprobes into single processes, so that others which map the same files run untouched.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread;

use anyhow::Result;
use crossbeam_channel::{Sender, unbounded};

use super::intf::probe_flag;
use super::sys::{self, Site};
use crate::profile::symbols::{ElfFile, FileId};

/// In one process. Calls from further places end when their frame is seen to be gone.
const MAX_RETURN_SITES: usize = 128;

enum Method {
    /// One link for a file.
    Multi(OwnedFd),
    /// One for each site, and each takes the kernel tens of milliseconds to remove.
    Single {
        program: OwnedFd,
        event_type: u32,
    },
    Unsupported,
}

#[derive(Default)]
struct Probed {
    files: HashSet<FileId>,
    return_sites: HashSet<(FileId, u64)>,
    links: Vec<OwnedFd>,
}

pub struct Uprobes {
    method: Method,
    processes: HashMap<u32, Probed>,
    /// To a thread that closes them, so that the records are read meanwhile.
    unwanted: Sender<Vec<OwnedFd>>,
    /// The first, in words.
    pub failure: Option<String>,
}

/// Before Linux 6.10 such a link saw only the thread that it named. The fix also refuses pid -1.
fn has_sound_multi_links(program: BorrowedFd<'_>) -> Result<bool> {
    let (folder, site) = (File::open("/")?, Site { offset: 0, cookie: 0 });
    let refusal = |pid| sys::attach_uprobes(program, pid, &folder, &[site]).err()?.raw_os_error();
    Ok(refusal(0) == Some(libc::EBADF) && refusal(-1) == Some(libc::EINVAL))
}

impl Uprobes {
    pub fn new(single: BorrowedFd<'_>, multi: BorrowedFd<'_>) -> Result<Self> {
        let method = if has_sound_multi_links(multi)? {
            Method::Multi(multi.try_clone_to_owned()?)
        } else if let Some(event_type) = sys::uprobe_event_type() {
            Method::Single { program: single.try_clone_to_owned()?, event_type }
        } else {
            Method::Unsupported
        };
        let (unwanted, links) = unbounded();
        thread::spawn(move || links.into_iter().for_each(drop));
        Ok(Self { method, processes: HashMap::new(), unwanted, failure: None })
    }

    /// Once for each process and file: a probe outlasts an exec.
    pub fn probe_functions(&mut self, pid: u32, file: &ElfFile, sites: &[Site]) {
        if !sites.is_empty() && self.processes.entry(pid).or_default().files.insert(file.id) {
            self.attach(pid, file, sites);
        }
    }

    pub fn probe_return(&mut self, pid: u32, file: &ElfFile, offset: u64) {
        let known = &mut self.processes.entry(pid).or_default().return_sites;
        if known.len() < MAX_RETURN_SITES && known.insert((file.id, offset)) {
            self.attach(pid, file, &[Site { offset, cookie: probe_flag::PROBE_RETURN.0.into() }]);
        }
    }

    pub fn forget(&mut self, pid: u32) {
        if let Some(probed) = self.processes.remove(&pid) {
            let _ = self.unwanted.send(probed.links);
        }
    }

    fn attach(&mut self, pid: u32, elf: &ElfFile, sites: &[Site]) {
        let (id, file) = (pid as i32, elf.file());
        let results = match &self.method {
            Method::Multi(program) => {
                let attach = |sites| sys::attach_uprobes(program.as_fd(), id, file, sites);
                match attach(sites) {
                    Ok(link) => vec![Ok(link)],
                    // One instruction that cannot be probed fails them all.
                    Err(_) => sites.chunks(1).map(attach).collect(),
                }
            }
            Method::Single { program, event_type } => {
                let attach =
                    |&site| sys::attach_uprobe(program.as_fd(), *event_type, id, file, site);
                sites.iter().map(attach).collect()
            }
            Method::Unsupported => {
                vec![Err(io::Error::other("the kernel lacks CONFIG_UPROBE_EVENTS"))]
            }
        };
        for result in results {
            match result {
                Ok(link) => self.processes.entry(pid).or_default().links.push(link),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => {
                    self.failure.get_or_insert_with(|| {
                        format!("calls may be missing: {} cannot be probed: {error}", elf.name)
                    });
                }
            }
        }
    }
}
