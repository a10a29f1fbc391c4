//! What a thread's system call says of its wait.

use libc::c_long;

use super::intf::descriptor_place;
use crate::profile::waits::Activity;

const ON_A_DESCRIPTOR: [c_long; 10] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendfile,
    libc::SYS_connect,
];

const ONLY_ON_FILES: [c_long; 14] = [
    libc::SYS_openat,
    libc::SYS_close,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_getdents64,
    libc::SYS_renameat2,
    libc::SYS_unlinkat,
];

const POLLS: &[c_long] = &[
    libc::SYS_ppoll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
];

pub fn fill_descriptor_places(places: &mut [u8]) {
    let mut fill = |calls: &[c_long], place: descriptor_place| {
        calls.iter().for_each(|&call| places[call as usize] = place.0 as u8);
    };
    fill(&ON_A_DESCRIPTOR, descriptor_place::DESCRIPTOR_FIRST);
    fill(POLLS, descriptor_place::DESCRIPTOR_POLLED);
}

/// Only a file makes a read or a write sleep uninterruptibly.
pub fn activity(syscall: i32, is_uninterruptible: bool) -> Activity {
    let syscall = c_long::from(syscall);
    let may_be_on_a_file =
        || ON_A_DESCRIPTOR.contains(&syscall) || ONLY_ON_FILES.contains(&syscall);
    match syscall {
        _ if is_uninterruptible && may_be_on_a_file() => Activity::Storage,
        _ if is_uninterruptible => Activity::Kernel,
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Activity::Sleep,
        libc::SYS_wait4 | libc::SYS_waitid => Activity::Child,
        _ => Activity::Event,
    }
}
