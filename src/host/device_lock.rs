//! One viplane for each device, whatever their run directories.
//!
//! The lock is an abstract socket, which belongs to the network namespace and goes when its
//! process does. Anyone can bind such a name, so only a holder that is root or our own user counts.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, connect, getsockopt, listen,
    socket, sockopt::PeerCredentials,
};
use nix::unistd::geteuid;

use super::Device;

pub struct DeviceLock {
    socket: UnixListener,
}

impl DeviceLock {
    pub fn take(device: &Device) -> Result<Self> {
        let address = UnixAddr::new_abstract(format!("viplane/{}", device.index).as_bytes())?;
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        match bind(socket.as_raw_fd(), &address) {
            Ok(()) => listen(&socket, Backlog::MAXCONN)?,
            Err(Errno::EADDRINUSE) => {
                let holder = connect(socket.as_raw_fd(), &address)
                    .and_then(|()| getsockopt(&socket, PeerCredentials));
                if let Ok(holder) = holder
                    && [0, geteuid().as_raw()].contains(&holder.uid())
                {
                    bail!(
                        "viplane (pid {}) is running on {}: stop it first",
                        holder.pid(),
                        device.name
                    );
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Self { socket: socket.into() })
    }

    /// Each refused rival leaves a connection, and a full backlog would make the lock look free.
    pub fn clear_backlog(&self) {
        self.socket.incoming().take(libc::SOMAXCONN as usize).map_while(Result::ok).for_each(drop);
    }
}
