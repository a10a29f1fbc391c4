//! Two routers with a bottleneck between them, and hosts on either side.
//!
//! ```text
//! near hosts ── router ══ bottleneck ══ router ── far hosts
//! ```
//!
//! The bottleneck is a hop away from every host, so that a socket's own back-pressure ends at its
//! host, as it does on a real network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::sys::socket::{Shutdown, shutdown};

use super::wiring::{Plug, cable};
use super::{LinkMeter, Netns};
use crate::policy::{Direction, Rate};

/// Every host's one device.
pub const IFACE: &str = "e0";
const UPLINK: &str = "uplink";
/// Routers know nothing beyond 10.77.0.0/16 and fd77::/16.
const FABRIC_PREFIX_BITS: u8 = 16;
/// Bounds every wait in a workload, so that a fault ends a run and does not hang it.
const IO_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub rate: Rate,
    pub buffer_bytes: u32,
    /// The hosts' TCP congestion control. `None`: the kernel's default.
    pub congestion: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Near,
    Far,
}

#[derive(Clone)]
pub struct Host {
    pub netns: Netns,
    /// Where workloads reach it: its IPv4 address, unless `over_ipv6` made this.
    pub address: IpAddr,
    pub ipv6: IpAddr,
}

/// A host's own link, where that is a bottleneck too.
pub struct OwnLink {
    /// The host's end, then the router's, each with its device.
    ends: [(Netns, String); 2],
    rate: Rate,
}

pub struct Fabric {
    link: Link,
    routers: [Netns; 2],
    subnets: u8,
}

/// The IPv4 and IPv6 addresses of one end of a cable.
fn addresses(subnet: u8, end: u8) -> [IpNet; 2] {
    let ipv6 = Ipv6Addr::new(0xfd77, subnet.into(), 0, 0, 0, 0, 0, end.into());
    [
        IpNet::new_assert(Ipv4Addr::new(10, 77, subnet, end).into(), 24),
        IpNet::new_assert(ipv6.into(), 64),
    ]
}

fn new_netns() -> Result<Netns> {
    let netns = Netns::new()?;
    netns.set_sysctl("ipv6/conf/default/accept_dad", "0")?;
    // Runs must not learn from each other.
    netns.set_sysctl("ipv4/tcp_no_metrics_save", "1")?;
    Plug::bring_up(&netns, "lo")?;
    Ok(netns)
}

fn new_router() -> Result<Netns> {
    let router = new_netns()?;
    router.set_sysctl("ipv4/ip_forward", "1")?;
    router.set_sysctl("ipv6/conf/all/forwarding", "1")?;
    Ok(router)
}

impl Fabric {
    pub fn new(link: Link) -> Result<Self> {
        let routers = [new_router()?, new_router()?];
        let plugs = cable([(&routers[0], UPLINK), (&routers[1], UPLINK)], 1)?;
        for (mut plug, end) in plugs.into_iter().zip([1, 2]) {
            for (own, other) in addresses(0, end).into_iter().zip(addresses(0, 3 - end)) {
                plug.add_address(own)?;
                plug.add_route(IpNet::new(own.addr(), FABRIC_PREFIX_BITS)?, other.addr(), None)?;
            }
            plug.throttle(&link)?;
        }
        Ok(Self { link, routers, subnets: 0 })
    }

    pub fn add_host(&mut self, side: Side) -> Result<Host> {
        self.add_host_with_queues(side, 1)
    }

    pub fn add_host_with_queues(&mut self, side: Side, queues: u32) -> Result<Host> {
        self.add_host_to(&self.router(side).clone(), queues)
    }

    /// A host with a router of its own, and a second bottleneck between that and the side's.
    pub fn add_host_behind_link(&mut self, side: Side, rate: Rate) -> Result<(Host, OwnLink)> {
        let own_router = new_router()?;
        let host = self.add_host_to(&own_router, 1)?;
        self.subnets += 1;
        let port = format!("port{}", self.subnets);
        let ends = [(own_router, UPLINK.into()), (self.router(side).clone(), port)];
        let [mut inner, mut outer] = cable(ends.each_ref().map(|(at, name)| (at, &**name)), 1)?;

        let link = addresses(self.subnets, 2).into_iter().zip(addresses(self.subnets, 1));
        for ((own, gateway), behind) in link.zip([host.address, host.ipv6]) {
            inner.add_address(own)?;
            outer.add_address(gateway)?;
            inner.add_route(IpNet::new(own.addr(), FABRIC_PREFIX_BITS)?, gateway.addr(), None)?;
            outer.add_route(behind.into(), own.addr(), None)?;
        }
        for mut plug in [inner, outer] {
            plug.throttle(&Link { rate, ..self.link })?;
        }
        Ok((host, OwnLink { ends, rate }))
    }

    fn add_host_to(&mut self, router: &Netns, queues: u32) -> Result<Host> {
        self.subnets += 1;
        let (netns, port) = (new_netns()?, format!("port{}", self.subnets));
        let [mut host, mut router] = cable([(&netns, IFACE), (router, &port)], queues)?;
        let own = addresses(self.subnets, 2);
        for (own, gateway) in own.into_iter().zip(addresses(self.subnets, 1)) {
            router.add_address(gateway)?;
            host.add_address(own)?;
            host.add_route(IpNet::new(own.addr(), 0)?, gateway.addr(), self.link.congestion)?;
        }
        Ok(Host { netns, address: own[0].addr(), ipv6: own[1].addr() })
    }

    pub fn router(&self, side: Side) -> &Netns {
        &self.routers[side as usize]
    }

    /// Changes the bottleneck's rate, in both directions.
    pub fn set_rate(&mut self, rate: Rate) -> Result<()> {
        self.link.rate = rate;
        self.routers
            .iter()
            .try_for_each(|router| Plug::bring_up(router, UPLINK)?.throttle(&self.link))
    }

    /// Starts to count what crosses the bottleneck from this side.
    pub fn meter(&self, from: Side) -> Result<LinkMeter> {
        LinkMeter::start(self.router(from), UPLINK, self.link.rate)
    }
}

impl OwnLink {
    /// Starts to count what the host sends, for egress, or what it receives.
    pub fn meter(&self, direction: Direction) -> Result<LinkMeter> {
        let (router, device) = &self.ends[usize::from(direction == Direction::Ingress)];
        LinkMeter::start(router, device, self.rate)
    }
}

impl AsRef<Netns> for Host {
    fn as_ref(&self) -> &Netns {
        &self.netns
    }
}

impl Host {
    /// The same host, for workloads to reach over IPv6.
    pub fn over_ipv6(&self) -> Self {
        Self { address: self.ipv6, ..self.clone() }
    }

    /// A socket belongs to the file system user of the thread that opens it.
    pub fn connect_as(&self, uid: u32, server: &Self, port: u16) -> Result<[TcpStream; 2]> {
        self.netns.enter(|| {
            nix::unistd::setfsuid(uid.into());
            self.connect(server, port)
        })
    }

    /// Both ends of a new connection from this host. Port 0 takes any.
    pub fn connect(&self, server: &Self, port: u16) -> Result<[TcpStream; 2]> {
        let listener =
            server.netns.enter(|| Ok(TcpListener::bind(SocketAddr::new(server.address, port))?))?;
        let address = listener.local_addr()?;
        let client = self.netns.enter(|| {
            TcpStream::connect_timeout(&address, IO_TIMEOUT)
                .with_context(|| format!("cannot reach {address}"))
        })?;
        let ends = [client, listener.accept()?.0];
        // A child that another thread has just forked would keep the port taken.
        shutdown(listener.as_raw_fd(), Shutdown::Both)?;
        for end in &ends {
            end.set_nodelay(true)?;
            end.set_read_timeout(Some(IO_TIMEOUT))?;
            end.set_write_timeout(Some(IO_TIMEOUT))?;
        }
        Ok(ends)
    }
}
