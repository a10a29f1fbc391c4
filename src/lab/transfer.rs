//! A checkpoint or a dataset read: TCP streams that send as fast as they can until dropped.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};

use super::Host;

const CHUNK_BYTES: usize = 128 * 1024;

pub struct Transfer {
    ends: Vec<TcpStream>,
    threads: Vec<JoinHandle<()>>,
    received: Arc<AtomicU64>,
}

impl Transfer {
    /// The sender connects, to any port if `port` is 0.
    pub fn start(from: &Host, to: &Host, port: u16, streams: usize) -> Result<Self> {
        Self::over((0..streams).map(|_| from.connect(to, port)).collect::<Result<_>>()?)
    }

    /// Each connection is its sending end, then its receiving end.
    pub fn over(connections: Vec<[TcpStream; 2]>) -> Result<Self> {
        let mut transfer = Self { ends: Vec::new(), threads: Vec::new(), received: Arc::default() };
        for [mut sender, mut receiver] in connections {
            transfer.ends.extend([sender.try_clone()?, receiver.try_clone()?]);
            let received = transfer.received.clone();
            transfer.threads.push(thread::spawn(move || {
                let chunk = vec![0xc5; CHUNK_BYTES];
                while sender.write_all(&chunk).is_ok() {}
            }));
            transfer.threads.push(thread::spawn(move || {
                let mut chunk = vec![0; CHUNK_BYTES];
                while let Ok(bytes @ 1..) = receiver.read(&mut chunk) {
                    received.fetch_add(bytes as u64, Relaxed);
                }
            }));
        }
        Ok(transfer)
    }

    pub fn received_bytes(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// Whether no stream has been reset or has timed out.
    pub fn is_unbroken(&self) -> bool {
        !self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Transfer {
    /// Resets the connections, so that what they had buffered does not spill into the next run.
    fn drop(&mut self) {
        for end in &self.ends {
            let _ = setsockopt(
                &end.as_fd(),
                sockopt::Linger,
                &libc::linger { l_onoff: 1, l_linger: 0 },
            );
            let _ = end.shutdown(Shutdown::Both);
        }
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
