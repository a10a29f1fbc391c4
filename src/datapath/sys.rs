//! The libbpf calls that libbpf-rs has no safe form of.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::Duration;

use libbpf_rs::{MapCore, libbpf_sys as bpf};
use plain::Plain;

use super::intf::__sk_buff;
use crate::policy::Direction;

const XDP_FLAGS_SKB_MODE: u32 = 2;
const XDP_FLAGS_DRV_MODE: u32 = 4;

fn checked(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(status) }
}

fn new_fd(status: i32) -> io::Result<OwnedFd> {
    // SAFETY: callers pass what a call that makes a descriptor returned, so nothing else owns it.
    checked(status).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn create_link(program: BorrowedFd<'_>, target: u32, hook: u32, flags: u32) -> io::Result<OwnedFd> {
    let sz = size_of::<bpf::bpf_link_create_opts>() as _;
    let options = bpf::bpf_link_create_opts { sz, flags, ..Default::default() };
    // SAFETY: the options carry their own size and outlive the call.
    new_fd(unsafe { bpf::bpf_link_create(program.as_raw_fd(), target as i32, hook, &options) })
}

/// At the head of the chain, because a CNI's program ends it.
pub fn attach_tcx(
    program: BorrowedFd<'_>,
    device: u32,
    direction: Direction,
) -> io::Result<OwnedFd> {
    create_link(program, device, tcx_hook(direction), bpf::BPF_F_BEFORE)
}

fn tcx_hook(direction: Direction) -> u32 {
    match direction {
        Direction::Egress => bpf::BPF_TCX_EGRESS,
        Direction::Ingress => bpf::BPF_TCX_INGRESS,
    }
}

pub fn attach_sock_ops(program: BorrowedFd<'_>, cgroup: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    create_link(program, cgroup.as_raw_fd() as u32, bpf::BPF_CGROUP_SOCK_OPS, 0)
}

/// The program stays attached until the link is closed and unpinned.
pub fn attach_xdp(program: BorrowedFd<'_>, device: u32, native: bool) -> io::Result<OwnedFd> {
    let mode = if native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
    create_link(program, device, bpf::BPF_XDP, mode)
}

pub fn update_link(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the options may be null.
    checked(unsafe { bpf::bpf_link_update(link.as_raw_fd(), program.as_raw_fd(), null()) })
        .map(drop)
}

pub fn detach_link(link: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes only a descriptor.
    checked(unsafe { bpf::bpf_link_detach(link.as_raw_fd()) }).map(drop)
}

pub fn open_link(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes only a number.
    new_fd(unsafe { bpf::bpf_link_get_fd_by_id(id) })
}

pub fn open_program(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes only a number.
    new_fd(unsafe { bpf::bpf_prog_get_fd_by_id(id) })
}

#[derive(Clone, Debug)]
pub struct ProgramInfo {
    pub id: u32,
    pub name: String,
    /// 0 before Linux 5.16.
    pub verified_instructions: u32,
    /// 0 where it is interpreted.
    pub jit_bytes: u32,
}

pub fn program_info(program: BorrowedFd<'_>) -> io::Result<ProgramInfo> {
    let (mut info, mut size) =
        (bpf::bpf_prog_info::default(), size_of::<bpf::bpf_prog_info>() as u32);
    // SAFETY: the buffer is given with its size, and asks for no arrays.
    checked(unsafe { bpf::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut info, &mut size) })?;
    Ok(ProgramInfo {
        id: info.id,
        name: crate::host::netlink::text(&info.name.map(|byte| byte.to_ne_bytes()[0])),
        verified_instructions: info.verified_insns,
        jit_bytes: info.jited_prog_len,
    })
}

/// Their ids, in the order in which they run. Fails before Linux 6.6.
pub fn tcx_programs(device: u32, direction: Direction) -> io::Result<Vec<u32>> {
    const LONGEST_CHAIN: usize = 64;
    let (mut ids, mut count) = ([0; LONGEST_CHAIN], LONGEST_CHAIN as u32);
    // SAFETY: the buffer is given with its length, and the flags may be null.
    checked(unsafe {
        bpf::bpf_prog_query(
            device as i32,
            tcx_hook(direction),
            0,
            null_mut(),
            ids.as_mut_ptr(),
            &mut count,
        )
    })?;
    Ok(ids.into_iter().take(count as usize).collect())
}

pub fn pin(object: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends in a zero and outlives the call.
    checked(unsafe { bpf::bpf_obj_pin(object.as_raw_fd(), path.as_ptr()) }).map(drop)
}

pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends in a zero and outlives the call.
    new_fd(unsafe { bpf::bpf_obj_get(path.as_ptr()) })
}

/// Reads a hash map in batches. libbpf-rs takes a short batch for the last, but the kernel also
/// gives one when the next bucket does not fit.
pub fn each_entry<K: Plain + Default + Copy, V: Plain + Default + Copy>(
    map: &impl MapCore,
    mut each: impl FnMut(&K, &V),
) -> io::Result<()> {
    const BATCH: usize = 1024;
    assert_eq!(
        [map.key_size(), map.value_size()].map(|size| size as usize),
        [size_of::<K>(), size_of::<V>()]
    );
    let (mut keys, mut values) = (vec![K::default(); BATCH], vec![V::default(); BATCH]);
    let mut bucket: Option<u32> = None;
    loop {
        let (mut count, mut next) = (BATCH as u32, 0_u32);
        let from = bucket.as_mut().map_or(null_mut(), std::ptr::from_mut);
        // SAFETY: the buffers hold `count` entries of the map's sizes, for which any bytes are
        // valid. A hash map's cursor is a 32-bit number, and the options may be null.
        let status = unsafe {
            let (fd, keys, values) =
                (map.as_fd().as_raw_fd(), keys.as_mut_ptr(), values.as_mut_ptr());
            bpf::bpf_map_lookup_batch(
                fd,
                from.cast(),
                (&raw mut next).cast(),
                keys.cast(),
                values.cast(),
                &mut count,
                null(),
            )
        };
        let is_last = status == -libc::ENOENT;
        if !is_last {
            checked(status)?;
        }
        keys.iter().zip(&values).take(count as usize).for_each(|(key, value)| each(key, value));
        if is_last {
            return Ok(());
        }
        bucket = Some(next);
    }
}

/// What a test may set of a packet's `__sk_buff`, and read back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skb {
    pub tstamp: u64,
    pub priority: u32,
    pub wire_len: u32,
    pub mark: u32,
}

#[derive(Debug)]
pub struct TestRun {
    pub verdict: i32,
    pub frame: Vec<u8>,
    pub duration: Duration,
}

/// Runs a program on one frame, with no device. TC programs take an `skb`, and update it.
pub fn test_run(
    program: BorrowedFd<'_>,
    frame: &[u8],
    skb: Option<&mut Skb>,
) -> io::Result<TestRun> {
    test_run_repeatedly(program, frame, skb, 1)
}

/// Each run sees the frame and the `skb` as the one before left them.
pub fn test_run_repeatedly(
    program: BorrowedFd<'_>,
    frame: &[u8],
    skb: Option<&mut Skb>,
    times: u32,
) -> io::Result<TestRun> {
    let mut out = vec![0; frame.len()];
    let mut options = bpf::bpf_test_run_opts {
        sz: size_of::<bpf::bpf_test_run_opts>() as _,
        data_in: frame.as_ptr().cast(),
        data_size_in: frame.len() as u32,
        data_out: out.as_mut_ptr().cast(),
        data_size_out: out.len() as u32,
        repeat: times.min(i32::MAX as u32) as i32,
        ..Default::default()
    };
    // The kernel refuses a context whose padding is not zero.
    let mut memory = MaybeUninit::<__sk_buff>::zeroed();
    // SAFETY: it holds only integers and pointers, for which zero is a valid value.
    let context = unsafe { memory.assume_init_mut() };
    if let Some(&mut Skb { tstamp, priority, wire_len, mark }) = skb {
        (context.tstamp, context.priority, context.wire_len) = (tstamp, priority, wire_len);
        context.mark = mark;
        options.ctx_out = std::ptr::from_mut(context).cast();
        options.ctx_in = options.ctx_out;
        options.ctx_size_in = size_of::<__sk_buff>() as u32;
        options.ctx_size_out = options.ctx_size_in;
    }
    // SAFETY: each buffer is given with its size and outlives the call.
    checked(unsafe { bpf::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) })?;
    if let Some(skb) = skb {
        (skb.tstamp, skb.priority) = (context.tstamp, context.priority);
    }
    out.truncate(options.data_size_out as usize);
    let duration = Duration::from_nanos(options.duration.into());
    Ok(TestRun { verdict: options.retval as i32, frame: out, duration })
}
