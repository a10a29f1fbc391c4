//! What keeps one client from holding up the others: limits on rate, number and time.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};

/// A client may use up this much time's worth of requests at once.
const BURST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Limits {
    pub per_second: u32,
    /// For one client, and for all of its kind.
    pub at_once: usize,
    pub all_at_once: usize,
}

/// Held while a connection is served.
pub type Seat = Arc<()>;

struct Client {
    seat: Seat,
    paid_until: Instant,
}

pub struct Door<Key> {
    limits: Limits,
    clients: HashMap<Key, Client>,
}

impl<Key: Eq + Hash> Door<Key> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, clients: HashMap::new() }
    }

    pub fn admit(&mut self, key: Key) -> Result<Seat, String> {
        let (Limits { per_second, at_once, all_at_once }, now) = (self.limits, Instant::now());
        let seated = |client: &Client| Arc::strong_count(&client.seat) - 1;
        self.clients.retain(|_, client| seated(client) > 0 || client.paid_until > now);
        let all: usize = self.clients.values().map(seated).sum();
        let client = self
            .clients
            .entry(key)
            .or_insert_with(|| Client { seat: Seat::default(), paid_until: now });
        if seated(client) >= at_once || all >= all_at_once {
            return Err("too many connections are open".into());
        }
        if client.paid_until > now + BURST {
            return Err(format!("too many requests: the limit is {per_second} a second"));
        }
        client.paid_until = client.paid_until.max(now) + Duration::from_secs(1) / per_second;
        Ok(client.seat.clone())
    }
}

/// A socket with one deadline for all that is done on it, so that trickling bytes gains no time.
pub struct Timed<'a, S>(&'a S, Instant);

impl<'a, S: AsFd> Timed<'a, S> {
    pub fn new(socket: &'a S, allowed: Duration) -> Self {
        Self(socket, Instant::now() + allowed)
    }

    fn wait(&self, wanted: PollFlags) -> io::Result<i32> {
        let left = self.1.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        match poll(
            &mut [PollFd::new(self.0.as_fd(), wanted)],
            PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX),
        )? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(self.0.as_fd().as_raw_fd()),
        }
    }
}

impl<S: AsFd> Read for Timed<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.wait(PollFlags::POLLIN)?, buffer, MsgFlags::MSG_DONTWAIT)?)
    }
}

impl<S: AsFd> Write for Timed<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(
            self.wait(PollFlags::POLLOUT)?,
            bytes,
            MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn has_hung_up(socket: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}

/// Accepts for ever. Running out of descriptors must not turn that into a busy loop.
pub fn accepted<S>(incoming: impl Iterator<Item = io::Result<S>>) -> impl Iterator<Item = S> {
    incoming.filter_map(|client| {
        client.inspect_err(|_| std::thread::sleep(Duration::from_secs(1))).ok()
    })
}
