//! Perf events and the links to them, which libbpf-rs has no safe form of.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys as bpf;

const UPROBE_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// A place in a file, and what the program is told when a thread gets there.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub offset: u64,
    pub cookie: u64,
}

fn new_fd(status: i32) -> io::Result<OwnedFd> {
    if status < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: callers pass what a call that makes a descriptor returned, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(status) })
}

fn link(
    program: BorrowedFd<'_>,
    target: i32,
    hook: u32,
    details: bpf::bpf_link_create_opts__bindgen_ty_1,
) -> io::Result<OwnedFd> {
    let mut options = bpf::bpf_link_create_opts::default();
    (options.sz, options.__bindgen_anon_1) = (size_of_val(&options) as _, details);
    // SAFETY: the options carry their own size, and callers keep alive what they point to.
    new_fd(unsafe { bpf::bpf_link_create(program.as_raw_fd(), target, hook, &options) })
}

/// The link keeps the event open.
fn link_event(
    program: BorrowedFd<'_>,
    mut attributes: bpf::perf_event_attr,
    (pid, cpu): (i32, i32),
    cookie: u64,
) -> io::Result<OwnedFd> {
    attributes.size = size_of_val(&attributes) as u32;
    let flags = libc::c_ulong::from(bpf::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: the attributes carry their own size, and callers keep alive what they point to.
    let event = new_fd(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &attributes, pid, cpu, -1, flags) as i32
    })?;
    let mut details = bpf::bpf_link_create_opts__bindgen_ty_1::default();
    details.perf_event.bpf_cookie = cookie;
    link(program, event.as_raw_fd(), bpf::BPF_PERF_EVENT, details)
}

/// Runs the program on a CPU at this period, unless the CPU is idle.
pub fn attach_clock(program: BorrowedFd<'_>, cpu: i32, period_ns: u64) -> io::Result<OwnedFd> {
    let mut attributes = bpf::perf_event_attr {
        type_: bpf::PERF_TYPE_SOFTWARE,
        config: bpf::PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = period_ns;
    attributes.set_exclude_idle(1);
    link_event(program, attributes, (-1, cpu), 0)
}

/// `None` if the kernel has no uprobes.
pub fn uprobe_event_type() -> Option<u32> {
    std::fs::read_to_string(UPROBE_TYPE).ok()?.trim().parse().ok()
}

/// The file may be deleted, or in another mount namespace.
fn path_of(file: &File) -> io::Result<CString> {
    Ok(CString::new(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()))?)
}

/// In the threads of one process.
pub fn attach_uprobe(
    program: BorrowedFd<'_>,
    event_type: u32,
    pid: i32,
    file: &File,
    site: Site,
) -> io::Result<OwnedFd> {
    let path = path_of(file)?;
    let mut attributes = bpf::perf_event_attr { type_: event_type, ..Default::default() };
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.probe_offset = site.offset;
    link_event(program, attributes, (pid, -1), site.cookie)
}

/// Like `attach_uprobe`, with one link for all the sites. Needs Linux 6.6.
pub fn attach_uprobes(
    program: BorrowedFd<'_>,
    pid: i32,
    file: &File,
    sites: &[Site],
) -> io::Result<OwnedFd> {
    let path = path_of(file)?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        sites.iter().map(|site| (site.offset, site.cookie)).unzip();
    let mut details = bpf::bpf_link_create_opts__bindgen_ty_1::default();
    details.uprobe_multi.path = path.as_ptr();
    details.uprobe_multi.cnt = sites.len() as u32;
    details.uprobe_multi.offsets = offsets.as_ptr();
    details.uprobe_multi.cookies = cookies.as_ptr();
    details.uprobe_multi.pid = pid as u32;
    link(program, 0, bpf::BPF_TRACE_UPROBE_MULTI, details)
}

/// Each mapped file and each probe takes a descriptor. If the limit stays, the profile says which
/// file it could not open.
pub fn allow_many_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to the limit, which outlives them.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
