//! Who is at the other end of a Unix socket, as the kernel noted it when they connected.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    pub groups: Vec<u32>,
}

impl Caller {
    pub fn of(socket: &UnixStream) -> io::Result<Self> {
        let credentials = getsockopt(socket, PeerCredentials)?;
        let mut groups = more_groups(socket)?;
        groups.push(credentials.gid());
        Ok(Self { uid: credentials.uid(), groups })
    }

    /// Root, or our own user.
    pub fn is_privileged(&self) -> bool {
        [0, nix::unistd::geteuid().as_raw()].contains(&self.uid)
    }
}

fn more_groups(socket: &UnixStream) -> io::Result<Vec<u32>> {
    let mut groups = Vec::<u32>::new();
    loop {
        let mut size = size_of_val(&groups[..]) as libc::socklen_t;
        let (fd, place) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: the buffer is given with its size, and both outlive the call.
        let status = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, place, &mut size)
        };
        match nix::errno::Errno::result(status) {
            Ok(_) => return Ok(groups),
            Err(nix::errno::Errno::ERANGE) => {
                groups.resize(size as usize / size_of::<u32>(), u32::MAX)
            }
            Err(errno) => return Err(errno.into()),
        }
    }
}
