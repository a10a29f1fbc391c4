//! Whether a connection whose handshake is gone belongs to a job.
//!
//! A process that maps a collective library also talks to storage. What sets ranks apart is that
//! they listen on ports which the kernel chose, and connect to each other, while a storage server
//! has a fixed port and never connects to its client.

use std::ops::RangeInclusive;

use super::namespaces::Place;
use super::process::Holder;
use super::sockets::{Socket, Sockets};
use crate::datapath::{Flow, JobTie};
use crate::policy::Protocol;

/// Open MPI listens from here up.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// The ports that the kernel chooses from. A job's nodes are taken to agree on it.
pub struct PortRange(RangeInclusive<u16>);

impl PortRange {
    pub const USUAL: Self = Self(32_768..=60_999);

    pub fn of_this_host() -> Self {
        let read = || {
            let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
            let mut ends = text.split_whitespace().map(str::parse);
            Some(Self(ends.next()?.ok()?..=ends.next()?.ok()?))
        };
        read().unwrap_or(Self::USUAL)
    }

    /// The kernel chose both its ports, or it is one of Open MPI's.
    pub fn may_join_ranks(&self, socket: &Socket) -> bool {
        let (local, remote) = (socket.local.port(), socket.remote.port());
        self.holds_both(local, remote)
            || (FIRST_UNPRIVILEGED_PORT..FIRST_UNPRIVILEGED_PORT + 64).contains(&local.min(remote))
    }

    fn holds_both(&self, local: u16, remote: u16) -> bool {
        self.0.contains(&local) && self.0.contains(&remote)
    }

    /// Linux keeps every other port for `bind`, and the rest for `connect`, until either runs out.
    fn is_for_bind(&self, port: u16) -> bool {
        port % 2 != self.0.start() % 2
    }

    /// NCCL closes its listener once the peer has come, so the ports may be all that tells.
    fn was_accepted(&self, socket: &Socket, among: &Sockets) -> bool {
        let (local, remote) = (socket.local.port(), socket.remote.port());
        self.holds_both(local, remote)
            && (among.bound(socket.local).is_some()
                || self.is_for_bind(local) && !self.is_for_bind(remote))
    }
}

pub fn tie_of_stranger(flow: &Flow, ports: &PortRange) -> JobTie {
    let id = flow.id();
    let is_alike =
        id.protocol == Protocol::TCP && ports.holds_both(id.local.port(), id.remote.port());
    if is_alike { JobTie::Unknown } else { JobTie::None }
}

pub fn tie(flow: &Flow, holder: &Holder, place: &Place<'_>, ports: &PortRange) -> JobTie {
    let id = flow.id();
    let (local, remote) = (id.local.port(), id.remote.port());
    let kernel_chose = ports.holds_both(local, remote);
    let might_be =
        kernel_chose || !flow.saw_handshake() && local.min(remote) >= FIRST_UNPRIVILEGED_PORT;
    if id.protocol != Protocol::TCP || !might_be || !holder.maps_collective_library() {
        return JobTie::None;
    }

    let ranks = holder.ranks.get_or_init(|| {
        let own =
            place.among.all_connected().filter(|socket| holder.inodes.contains(&socket.inode));
        let accepted = own.filter(|socket| ports.was_accepted(socket, place.among));
        accepted.map(|socket| socket.remote.ip()).collect()
    });
    if ports.was_accepted(&place.socket, place.among) {
        JobTie::Receives
    } else if kernel_chose && ports.is_for_bind(remote) && ranks.contains(&id.remote.ip()) {
        JobTie::Sends
    } else {
        JobTie::Member
    }
}
