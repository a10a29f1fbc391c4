//! A cgroup to hook, and the name by which such a hook tells our network namespace from others.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};

pub fn open(path: &Path) -> Result<File> {
    let shown = path.display();
    let folder = File::open(path).with_context(|| format!("cannot open the cgroup {shown}"))?;
    let is_cgroup = fstatfs(&folder)?.filesystem_type() == CGROUP2_SUPER_MAGIC;
    ensure!(is_cgroup && folder.metadata()?.is_dir(), "{shown} is not a cgroup of version 2");
    Ok(folder)
}

pub fn netns_cookie() -> Result<u64> {
    let socket = UnixDatagram::unbound()?;
    let (mut cookie, mut size) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (fd, place) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the buffer is given with its size, and both outlive the call.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, place, &mut size) }
    {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()).context("cannot identify the network namespace"),
    }
}
