//! Which flows a listing is about.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::datapath::Flow;
use crate::policy::Lane;

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct FlowFilter {
    /// Only flows with such an end, on either side: 10.0.0.5:2049, [fd00::5]:2049, 10.0.0.0/24 or 2049
    #[arg(value_name = "END")]
    pub ends: Vec<End>,
    /// Only flows in this lane
    #[arg(long)]
    pub lane: Option<Lane>,
    /// Only this many, the busiest first
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl FlowFilter {
    pub fn admits(&self, flow: &Flow) -> bool {
        let id = flow.id();
        self.lane.is_none_or(|lane| lane == flow.lane())
            && self.ends.iter().all(|end| end.fits(id.local) || end.fits(id.remote))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Port(u16),
    Hosts(IpNet),
    Socket(SocketAddr),
}

impl End {
    fn fits(self, end: SocketAddr) -> bool {
        match self {
            Self::Port(port) => end.port() == port,
            Self::Hosts(net) => net.contains(&end.ip()),
            // As `ss` shows an IPv4 peer of an IPv6 socket.
            Self::Socket(socket) => {
                (socket.ip().to_canonical(), socket.port()) == (end.ip(), end.port())
            }
        }
    }
}

impl FromStr for End {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix(':').unwrap_or(text).parse().map(Self::Port).ok();
        let host = text.parse::<IpAddr>().map(|address| IpNet::from(address.to_canonical()));
        port.or(host.ok().or(text.parse().ok()).map(Self::Hosts))
            .or(text.parse().map(Self::Socket).ok())
            .ok_or_else(|| format!("{text:?} is not an address, a prefix, a port or ADDRESS:PORT"))
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => port.fmt(f),
            Self::Hosts(net) => net.fmt(f),
            Self::Socket(socket) => socket.fmt(f),
        }
    }
}

crate::policy::serde_as_text!(End, "an address, a prefix, a port or ADDRESS:PORT");
