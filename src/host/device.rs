//! Network devices, read over netlink: sysfs may belong to another namespace.

use anyhow::{Context, Result};
use libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, IFF_UP, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINK,
    IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU, IFLA_NUM_TX_QUEUES, IFLA_STATS64,
    IFLA_TXQLEN, IFLA_XDP,
};
use netlink_packet_core::Parseable;
use netlink_packet_route::RouteNetlinkMessage::{GetLink, GetRoute, SetLink};
use netlink_packet_route::link::{LinkAttribute, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};

use super::netlink::{attribute, text, word};
use super::{Netlink, ethtool};
use crate::failure::Kind;

const LINK_HEADER_BYTES: usize = 16;
const IFLA_XDP_PROG_ID: u16 = 4;
/// In `struct rtnl_link_stats64`.
const RX_BYTES_FIELD: usize = 2;
const TX_BYTES_FIELD: usize = 3;
/// These report a speed that the hypervisor does not keep to.
const DRIVERS_WITH_MADE_UP_SPEED: [&str; 4] = ["virtio_net", "vmxnet3", "hv_netvsc", "vif"];

#[derive(Clone, Debug)]
pub struct Device {
    pub index: u32,
    pub name: String,
    /// "veth", "bond" and so on. A physical device has none.
    pub kind: Option<String>,
    pub mtu: u32,
    pub has_ethernet: bool,
    pub tx_queues: u32,
    pub tx_queue_len: u32,
    pub is_up: bool,
    pub is_loopback: bool,
    /// The bond or bridge that it is a member of.
    pub master: Option<u32>,
    /// The device that a VLAN or the like rides on, if that is in this namespace.
    pub lower: Option<u32>,
    pub xdp_program: Option<u32>,
    /// As the driver counts them.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// The name of the device above it, where `carriers` came to it from one.
    pub carries: Option<String>,
}

impl Device {
    pub fn all(netlink: &mut Netlink) -> Result<Vec<Self>> {
        let links = netlink.dump(GetLink(LinkMessage::default())).context("cannot list devices")?;
        Ok(links.iter().filter_map(|link| Self::parse(link)).collect())
    }

    pub fn named(netlink: &mut Netlink, name: &str) -> Result<Self> {
        let all = Self::all(netlink)?;
        all.iter().find(|device| device.name == name).cloned().ok_or_else(|| {
            let names: Vec<&str> = all.iter().take(16).map(|device| &*device.name).collect();
            Kind::Usage
                .error(format!("no device is named {name:?}; there are {}", names.join(", ")))
        })
    }

    pub fn of_default_route(netlink: &mut Netlink) -> Result<Self> {
        let routes =
            netlink.dump(GetRoute(RouteMessage::default())).context("cannot list routes")?;
        let routes = routes.iter().filter_map(|route| RouteMessage::parse(route.as_slice()).ok());
        let best = routes.filter_map(|route| default_route(&route)).min();
        let index = best.map(|(_family, _metric, index)| index);
        let device = Self::all(netlink)?.into_iter().find(|device| Some(device.index) == index);
        device.ok_or_else(|| {
            Kind::Usage.error("there is no default route: name a device with --iface")
        })
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let (header, attributes) = message.split_at_checked(LINK_HEADER_BYTES)?;
        let number = |kind| word(attribute(attributes, kind)?, 0);
        let info = attribute(attributes, IFLA_LINKINFO);
        let link_type = u16::from_ne_bytes([header[2], header[3]]);
        let stats = attribute(attributes, IFLA_STATS64).unwrap_or_default();
        let count =
            |field: usize| stats.as_chunks().0.get(field).copied().map_or(0, u64::from_ne_bytes);
        Some(Self {
            index: word(header, 1)?,
            name: text(attribute(attributes, IFLA_IFNAME)?),
            kind: info.and_then(|info| attribute(info, IFLA_INFO_KIND)).map(text),
            mtu: number(IFLA_MTU)?,
            has_ethernet: [ARPHRD_ETHER, ARPHRD_LOOPBACK].contains(&link_type),
            tx_queues: number(IFLA_NUM_TX_QUEUES)?,
            tx_queue_len: number(IFLA_TXQLEN)?,
            is_up: word(header, 2)? & IFF_UP as u32 != 0,
            is_loopback: link_type == ARPHRD_LOOPBACK,
            master: number(IFLA_MASTER),
            lower: number(IFLA_LINK).filter(|_| number(IFLA_LINK_NETNSID).is_none()),
            xdp_program: attribute(attributes, IFLA_XDP)
                .and_then(|xdp| word(attribute(xdp, IFLA_XDP_PROG_ID)?, 0)),
            sent_bytes: count(TX_BYTES_FIELD),
            received_bytes: count(RX_BYTES_FIELD),
            carries: None,
        })
    }

    /// The devices that put its packets on a wire. Stamps count only there, a flow uses one member
    /// of a bond, and hooks on two levels would see each packet twice.
    pub fn carriers(&self, all: &[Self]) -> Vec<Self> {
        let members = || all.iter().filter(|other| other.master == Some(self.index));
        let is_uplink = |member: &&Self| !matches!(member.kind.as_deref(), Some("veth" | "tun"));
        let below: Vec<&Self> = match self.kind.as_deref() {
            Some("bond" | "team") => members().collect(),
            Some("bridge") if members().any(|member| is_uplink(&member)) => {
                members().filter(is_uplink).collect()
            }
            Some("vlan" | "macvlan" | "ipvlan") if self.lower.is_some() => {
                all.iter().filter(|other| Some(other.index) == self.lower).collect()
            }
            _ => return vec![self.clone()],
        };
        let lowest = below.into_iter().flat_map(|device| device.carriers(all));
        lowest.map(|device| Self { carries: Some(self.name.clone()), ..device }).collect()
    }

    pub fn driver(&self) -> Option<String> {
        ethtool::driver(&self.name)
    }

    pub fn is_physical(&self) -> bool {
        self.kind.is_none() && self.driver().is_some()
    }

    /// `None` where the speed is unknown or made up, as a veth's 10 Gbit/s is.
    pub fn speed_mbit(&self) -> Option<u32> {
        let real = match self.kind.as_deref() {
            None => !DRIVERS_WITH_MADE_UP_SPEED.contains(&&*self.driver()?),
            Some(kind) => ["bond", "vlan", "ipoib"].contains(&kind),
        };
        ethtool::speed_mbit(&self.name).filter(|_| real)
    }

    pub fn set_tx_queue_len(netlink: &mut Netlink, index: u32, len: u32) -> Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = index;
        link.attributes.push(LinkAttribute::TxQueueLen(len));
        netlink.change(SetLink(link), 0)
    }
}

/// The family, metric and device of a default route, which sort the preferred one first.
fn default_route(route: &RouteMessage) -> Option<(u8, u32, u32)> {
    let header = &route.header;
    if header.destination_prefix_length != 0
        || header.table != RouteHeader::RT_TABLE_MAIN
        || header.kind != RouteType::Unicast
    {
        return None;
    }
    let (mut metric, mut device) = (0, None);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Oif(index) => device = Some(*index),
            RouteAttribute::MultiPath(hops) => device = hops.first().map(|hop| hop.interface_index),
            _ => {}
        }
    }
    Some((header.address_family.into(), metric, device?))
}
