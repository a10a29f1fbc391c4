//! Becomes readable when a device comes, goes or changes. What happened is for the caller to list.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

pub struct LinkWatch(Socket);

impl LinkWatch {
    pub fn open() -> Result<Self> {
        let open = || {
            let mut socket = Socket::new(NETLINK_ROUTE)?;
            socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
            socket.set_non_blocking(true).map(|()| Self(socket))
        };
        open().context("cannot watch the devices")
    }

    /// Returns whether there was news. An overrun is news too.
    pub fn drain(&self) -> bool {
        const MOST_AT_ONCE: usize = 4096;
        let receive = || self.0.recv(&mut &mut [0; 64][..], 0);
        let is_news = |_: &usize| {
            receive().map_or_else(|error| error.raw_os_error() == Some(libc::ENOBUFS), |_| true)
        };
        (0..MOST_AT_ONCE).take_while(is_news).count() > 0
    }
}

impl AsFd for LinkWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
