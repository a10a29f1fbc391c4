//! The operator's rules, which put flows in lanes by their ends, their tags and their owners.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::list::{OneOrMore, any_or_unset, one_or_more};
use super::owner::{CgroupPattern, ProcessPattern, User};
use super::tags::Mark;
use super::{Dscp, Lane, Owner};

/// A flow must meet every condition that is given, and any one value of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Shown in events. A live rule of the same name is replaced [default: made up from the rule]
    #[arg(long)]
    pub name: Option<String>,
    /// vip, standard or bulk
    #[arg(long)]
    pub lane: Lane,
    /// A port or a range, at either end
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<PortRange>")]
    pub port: Vec<PortRange>,
    /// The other end's address or prefix
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<Peer>")]
    pub peer: Vec<Peer>,
    /// An IP protocol's name or number
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<Protocol>")]
    pub protocol: Vec<Protocol>,
    /// The mark of what the node sends: VALUE or VALUE/MASK
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<Mark>")]
    pub mark: Vec<Mark>,
    /// A number up to 63, or a name such as af31
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<Dscp>")]
    pub dscp: Vec<Dscp>,
    /// A cgroup and all below it; * stands for any text
    #[arg(long)]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<CgroupPattern>")]
    pub cgroup: Vec<CgroupPattern>,
    /// The socket's user, by name or number
    #[arg(long, value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<User>")]
    pub user: Vec<User>,
    /// The name of the process or of its program; * stands for any text
    #[arg(long)]
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<ProcessPattern>")]
    pub process: Vec<ProcessPattern>,
}

/// What rules see of a flow, apart from its owner.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub local_port: u16,
    pub remote: SocketAddr,
    pub protocol: Protocol,
    pub mark: u32,
    pub dscp: Dscp,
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

    /// The kernel's tables cannot hold such a rule, so user space matches it.
    pub fn names_owner(&self) -> bool {
        !(self.cgroup.is_empty() && self.user.is_empty() && self.process.is_empty())
    }

    pub fn fits_owner(&self, owner: &Owner) -> bool {
        any_or_unset(&self.user, |user| user.fits(owner))
            && any_or_unset(&self.process, |pattern| pattern.fits(owner))
            && any_or_unset(&self.cgroup, |pattern| pattern.fits(owner))
    }

    pub fn fits(&self, flow: &Subject) -> bool {
        let ports = [flow.local_port, flow.remote.port()];
        any_or_unset(&self.port, |range| {
            ports.iter().any(|p| (range.first..=range.last).contains(p))
        }) && any_or_unset(&self.peer, |peer| peer.0.contains(&flow.remote.ip()))
            && any_or_unset(&self.protocol, |&protocol| protocol == flow.protocol)
            && any_or_unset(&self.mark, |mark| flow.mark & mark.mask == mark.value)
            && any_or_unset(&self.dscp, |&dscp| dscp == flow.dscp)
    }
}

/// Its conditions.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn condition(key: &str, values: &[impl ToString]) -> Option<String> {
            let values: Vec<String> = values.iter().map(ToString::to_string).collect();
            (!values.is_empty()).then(|| format!("{key} {}", values.join(" or ")))
        }
        let conditions = [
            condition("port", &self.port),
            condition("peer", &self.peer),
            condition("protocol", &self.protocol),
            condition("mark", &self.mark),
            condition("dscp", &self.dscp),
            condition("cgroup", &self.cgroup),
            condition("user", &self.user),
            condition("process", &self.process),
        ];
        let given: Vec<String> = conditions.into_iter().flatten().collect();
        f.write_str(&if given.is_empty() { "every flow".into() } else { given.join(", ") })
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

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last } = self;
        if first == last { first.fmt(f) } else { write!(f, "{first}-{last}") }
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

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Protocol(pub u8);

impl Protocol {
    pub const TCP: Self = Self(6);
    pub const UDP: Self = Self(17);
    pub const WITH_PORTS: [Self; 3] = [Self::TCP, Self::UDP, Self(132)];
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

super::serde_as_text!(PortRange, "a port, or a range like \"6800-7300\"");
super::serde_as_text!(Peer, "an address or a prefix");
super::serde_as_text!(Protocol, "a protocol's name or number");
