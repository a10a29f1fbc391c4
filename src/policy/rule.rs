//! The operator's rules, which put flows in lanes by address, port and protocol.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::Deserialize;

use super::Lane;
use super::list::one_or_more;

/// A flow must meet every condition that is given, and any one value of each.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: Option<String>,
    pub lane: Lane,
    #[serde(default, deserialize_with = "one_or_more")]
    pub port: Vec<PortRange>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub peer: Vec<Peer>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub protocol: Vec<Protocol>,
}

impl Rule {
    pub fn check(&self) -> Result<(), String> {
        match self.protocol.iter().find(|protocol| !Protocol::WITH_PORTS.contains(protocol)) {
            Some(protocol) if !self.port.is_empty() => {
                Err(format!("this rule names a port, but protocol {protocol} has no ports"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = |part: &str| {
            part.trim().parse().ok().filter(|&port: &u16| port != 0).ok_or_else(|| {
                format!("{text:?} is not a port: use 1 to 65535, or a range like \"6800-7300\"")
            })
        };
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (port(first)?, port(last)?);
        if first > last {
            return Err(format!("the range {text:?} runs backwards: write \"{last}-{first}\""));
        }
        Ok(Self { first, last })
    }
}

/// The other end's address, or a prefix that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub IpNet);

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = |_| text.parse::<IpAddr>().map(IpNet::from);
        text.parse::<IpNet>()
            .or_else(address)
            .map(|net| Self(net.trunc()))
            .map_err(|_| format!("{text:?} is not an address or a prefix such as \"10.20.0.0/16\""))
    }
}

/// An IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol(pub u8);

impl Protocol {
    pub const TCP: Self = Self(6);
    pub const WITH_PORTS: [Self; 3] = [Self::TCP, Self(17), Self(132)];
    const NAMES: [(&str, u8); 7] = [
        ("tcp", 6),
        ("udp", 17),
        ("sctp", 132),
        ("icmp", 1),
        ("icmpv6", 58),
        ("gre", 47),
        ("esp", 50),
    ];
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::NAMES.iter().find(|(name, _)| text.eq_ignore_ascii_case(name));
        named.map(|&(_, number)| number).or(text.parse().ok()).map(Self).ok_or_else(|| {
            let names = Self::NAMES.map(|(name, _)| name).join(", ");
            format!("{text:?} is not a protocol: use {names}, or a number up to 255")
        })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|&&(_, number)| number == self.0) {
            Some((name, _)) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

super::deserialize_from_str!(PortRange, "a port, or a range like \"6800-7300\"");
super::deserialize_from_str!(Peer, "an address or a prefix");
super::deserialize_from_str!(Protocol, "a protocol's name or number");
