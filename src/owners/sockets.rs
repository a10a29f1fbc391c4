//! One network namespace's TCP or UDP sockets.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use procfs::net::TcpState;
use procfs::process::Process;

use crate::policy::Protocol;

#[derive(Clone, Copy, Debug)]
pub struct Socket {
    pub local: SocketAddr,
    /// Port 0: it listens, or is not connected.
    pub remote: SocketAddr,
    pub uid: u32,
    /// 0 until the connection is accepted.
    pub inode: u64,
}

#[derive(Default)]
pub struct Sockets {
    /// By the local port and the remote end, which is what source NAT usually keeps.
    connected: HashMap<(u16, SocketAddr), Vec<Socket>>,
    bound: HashMap<u16, Vec<Socket>>,
}

impl Sockets {
    /// Those of the namespace that `process` is in.
    pub fn read(process: &Process, protocol: Protocol) -> Self {
        let mut sockets = Self::default();
        if protocol == Protocol::TCP {
            let all = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
            for tcp in all.filter(|tcp| tcp.state != TcpState::TimeWait) {
                sockets.add(tcp.local_address, tcp.remote_address, tcp.uid, tcp.inode);
            }
        } else {
            for udp in [process.udp(), process.udp6()].into_iter().flatten().flatten() {
                sockets.add(udp.local_address, udp.remote_address, udp.uid, udp.inode);
            }
        }
        sockets
    }

    fn add(&mut self, local: SocketAddr, remote: SocketAddr, uid: u32, inode: u64) {
        let [local, remote] =
            [local, remote].map(|end| (end.ip().to_canonical(), end.port()).into());
        let socket = Socket { local, remote, uid, inode };
        match remote.port() {
            0 => self.bound.entry(local.port()).or_default().push(socket),
            _ => self.connected.entry((local.port(), remote)).or_default().push(socket),
        }
    }

    /// With any local address.
    pub fn connected(&self, local_port: u16, remote: SocketAddr) -> &[Socket] {
        self.connected.get(&(local_port, remote)).map_or(&[], Vec::as_slice)
    }

    pub fn all_connected(&self) -> impl Iterator<Item = &Socket> {
        self.connected.values().flatten()
    }

    /// As the kernel chooses: one with this very address before one with none.
    pub fn bound(&self, local: SocketAddr) -> Option<Socket> {
        let on_port = self.bound.get(&local.port())?;
        let with = |fits: &dyn Fn(IpAddr) -> bool| on_port.iter().find(|one| fits(one.local.ip()));
        with(&|address| address == local.ip())
            .or_else(|| with(&|address| address.is_unspecified()))
            .copied()
    }
}
