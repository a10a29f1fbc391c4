//! The settings that are about running the daemon, and not about traffic.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::owner::id_in;
use super::tunables::{duration, within};

/// A port alone is on loopback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MetricsAddress(pub SocketAddr);

impl FromStr for MetricsAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        let address = port
            .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
            .or_else(|_| text.parse());
        address.ok().filter(|address| address.port() != 0).map(Self).ok_or_else(|| {
            format!("{text:?} is not a port on loopback, such as 9469, or an address like \"0.0.0.0:9469\"")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>().map(|size| Self(size.as_u64()));
        size.map_err(|_| format!("{text:?} is not a size in bytes, such as 64MB or 2GiB"))
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    pub enabled: bool,
    /// What all its files may hold together.
    pub max_size: Size,
    /// How much time one record covers.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub interval: Duration,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { enabled: false, max_size: Size(64_000_000), interval: Duration::from_secs(10) }
    }
}

impl HistorySettings {
    /// An error gives the key and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        within("max_size", self.max_size.0, 16_000..=10_000_000_000)?;
        within("interval", self.interval, Duration::from_millis(10)..=Duration::from_secs(3600))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group(pub u32);

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        id_in("/etc/group", text).map(Self).ok_or_else(|| {
            format!("/etc/group has no group {text:?}: give the number, from `id -g`")
        })
    }
}

/// Who may use the control socket, besides root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// A group that may ask for status, flows, rules and events.
    pub read: Option<Group>,
    /// A group that may also change rules, reload and stop.
    pub change: Option<Group>,
    /// A group that alone, with root, may give hints. Without it, every user may.
    pub hint: Option<Group>,
}

super::deserialize_from_str!(MetricsAddress, "a port, or an address and a port");
super::deserialize_from_str!(Group, "a group's name or number");
super::serde_as_text!(Size, "a size such as \"64MB\"");
