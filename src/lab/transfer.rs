//! A checkpoint or a dataset read: TCP streams that send as fast as they can, until they are
//! dropped or have sent their size.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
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
        Self::of_shards(connections, u64::MAX)
    }

    /// Like `over`, but each connection ends after `shard_bytes`.
    pub fn of_shards(connections: Vec<[TcpStream; 2]>, shard_bytes: u64) -> Result<Self> {
        let mut transfer = Self { ends: Vec::new(), threads: Vec::new(), received: Arc::default() };
        for [mut sender, mut receiver] in connections {
            transfer.ends.extend([sender.try_clone()?, receiver.try_clone()?]);
            let received = transfer.received.clone();
            transfer.threads.push(thread::spawn(move || {
                let (chunk, mut left) = (vec![0xc5; CHUNK_BYTES], shard_bytes);
                while left > 0 {
                    let bytes = left.min(CHUNK_BYTES as u64);
                    if sender.write_all(&chunk[..bytes as usize]).is_err() {
                        return;
                    }
                    left -= bytes;
                }
                let _ = sender.shutdown(Shutdown::Write);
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

    /// Waits for the end of every shard, which must come to `bytes` in all.
    pub fn finish(mut self, bytes: u64) -> Result<()> {
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        let received = self.received_bytes();
        ensure!(received == bytes, "the transfer broke off after {received} of {bytes} bytes");
        Ok(())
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
