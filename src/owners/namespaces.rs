//! Finds a flow's socket: in our own network namespace, or in a container's. Each file is read once
//! at most, and only if it is needed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::io::read_to_string;
use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;

use procfs::process::Process;

use super::process::all_pids;
use super::sockets::{Socket, Sockets};
use crate::datapath::FlowId;
use crate::policy::Protocol;

pub struct Place<'a> {
    /// The listener, if the connection `awaits_accept`.
    pub socket: Socket,
    pub awaits_accept: bool,
    pub among: &'a Sockets,
}

#[derive(Default)]
struct Namespace {
    pids: Vec<i32>,
    addresses: OnceCell<HashSet<IpAddr>>,
    tcp: OnceCell<Sockets>,
    udp: OnceCell<Sockets>,
}

pub struct Namespaces {
    own: Namespace,
    others: Vec<Namespace>,
}

impl Namespaces {
    pub fn new() -> Self {
        let id = |pid| std::fs::metadata(format!("/proc/{pid}/ns/net")).map(|file| file.ino()).ok();
        let mut all: BTreeMap<u64, Namespace> = BTreeMap::new();
        for (id, pid) in all_pids().into_iter().filter_map(|pid| Some((id(pid)?, pid))) {
            all.entry(id).or_default().pids.push(pid);
        }
        let own = crate::host::netns_id().ok().and_then(|id| all.remove(&id));
        Self { own: own.unwrap_or_default(), others: all.into_values().collect() }
    }

    pub fn locate(&self, flow: &FlowId) -> Option<Place<'_>> {
        if ![Protocol::TCP, Protocol::UDP].contains(&flow.protocol) {
            return None;
        }
        if let Some(place) = self.own.connection(flow) {
            return Some(place);
        }
        if self.own.has(flow.local.ip()) {
            return self.own.binding(flow).or_else(|| self.behind_nat(flow));
        }
        let holding = || self.others.iter().filter(|other| other.has(flow.local.ip()));
        holding()
            .find_map(|other| other.connection(flow))
            .or_else(|| holding().find_map(|other| other.binding(flow)))
    }

    /// Masquerading changes the address, and the port only where two would clash.
    fn behind_nat(&self, flow: &FlowId) -> Option<Place<'_>> {
        let mut places = self.others.iter().flat_map(|other| {
            let among = other.sockets(flow.protocol);
            let alike = among.connected(flow.local.port(), flow.remote).iter();
            alike.map(move |&socket| Place { socket, awaits_accept: false, among })
        });
        places.next().filter(|_| places.next().is_none())
    }

    /// The processes of the namespaces whose sockets have been read.
    pub fn likely_holders(&self) -> Vec<i32> {
        let was_read = |one: &&Namespace| one.tcp.get().or(one.udp.get()).is_some();
        let read = self.others.iter().chain([&self.own]).filter(was_read);
        read.flat_map(|namespace| namespace.pids.iter().copied()).collect()
    }
}

impl Namespace {
    fn member(&self) -> Option<Process> {
        self.pids.iter().find_map(|&pid| Process::new(pid).ok())
    }

    fn sockets(&self, protocol: Protocol) -> &Sockets {
        let cell = if protocol == Protocol::TCP { &self.tcp } else { &self.udp };
        cell.get_or_init(|| {
            self.member().map(|one| Sockets::read(&one, protocol)).unwrap_or_default()
        })
    }

    fn connection(&self, flow: &FlowId) -> Option<Place<'_>> {
        let among = self.sockets(flow.protocol);
        let alike = among.connected(flow.local.port(), flow.remote);
        let &socket = alike.iter().find(|one| one.local == flow.local && one.inode != 0)?;
        Some(Place { socket, awaits_accept: false, among })
    }

    fn binding(&self, flow: &FlowId) -> Option<Place<'_>> {
        let among = self.sockets(flow.protocol);
        let awaits_accept = flow.protocol == Protocol::TCP;
        among.bound(flow.local).map(|socket| Place { socket, awaits_accept, among })
    }

    fn has(&self, address: IpAddr) -> bool {
        let read = || self.member().map(|member| addresses(&member)).unwrap_or_default();
        self.addresses.get_or_init(read).contains(&address)
    }
}

fn addresses(process: &Process) -> HashSet<IpAddr> {
    let read = |file| process.open_relative(file).ok().and_then(|file| read_to_string(file).ok());
    let [ipv4, ipv6] = ["net/fib_trie", "net/if_inet6"].map(|file| read(file).unwrap_or_default());

    // Each leaf's line is followed by those of its routes.
    let (mut all, mut leaf) = (HashSet::new(), None);
    for line in ipv4.lines().map(str::trim) {
        match line.strip_prefix("|-- ") {
            Some(address) => leaf = address.parse::<IpAddr>().ok(),
            None => all.extend(leaf.filter(|_| line == "/32 host LOCAL")),
        }
    }
    let bits = ipv6.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    all.extend(bits.map(|bits| IpAddr::from(Ipv6Addr::from(bits))));
    all
}
