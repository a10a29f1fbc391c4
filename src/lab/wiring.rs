//! Cables, addresses, routes and bottlenecks, over netlink.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::RouteNetlinkMessage::{NewAddress, NewLink, NewRoute, SetLink};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};

use super::{Link, Netns};
use crate::host::htb::rate_spec;
use crate::host::netlink::nested;
use crate::host::qdisc::{Handle, Qdisc};
use crate::host::{Device, Netlink};

const CREATE: u16 = NLM_F_CREATE | NLM_F_EXCL;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_TBF_BURST: u16 = 6;
/// Just over one GSO packet with its headers, so that TBF need not split it.
const BOTTLENECK_BURST_BYTES: u32 = 72_000;
const RECEIVING_CPUS: usize = 4;

/// One end of a veth.
pub struct Plug {
    netlink: Netlink,
    index: u32,
}

/// Joins two namespaces, naming the device in each.
pub fn cable(ends: [(&Netns, &str); 2], queues: u32) -> Result<[Plug; 2]> {
    let [mut near, far] = ends.map(|(netns, name)| {
        let mut end = LinkMessage::default();
        end.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::NetNsFd(netns.as_fd().as_raw_fd()),
            LinkAttribute::NumTxQueues(queues),
            LinkAttribute::NumRxQueues(queues),
        ];
        end
    });
    let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(far)));
    near.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]));
    ends[0]
        .0
        .enter(Netlink::open)?
        .change(NewLink(near), CREATE)
        .context("cannot create a veth")?;

    ends.iter().try_for_each(|(netns, name)| keep_flows_in_order(netns, name, queues))?;
    let [near, far] = ends.map(|(netns, name)| Plug::bring_up(netns, name));
    Ok([near?, far?])
}

/// A veth hands a packet to whichever CPU sent it, so a flow that two CPUs send is reordered. TCP
/// takes that for loss, and a job can keep a small window for good. A NIC gives each flow one CPU,
/// and RPS does the same here.
fn keep_flows_in_order(netns: &Netns, device: &str, queues: u32) -> Result<()> {
    let cpus = std::thread::available_parallelism()?.get().min(RECEIVING_CPUS);
    netns.with_sysfs(|| {
        for queue in 0..queues {
            let path = format!("/sys/class/net/{device}/queues/rx-{queue}/rps_cpus");
            let mask = format!("{:x}", (1_u32 << cpus) - 1);
            std::fs::write(&path, mask).with_context(|| format!("cannot write {path}"))?;
        }
        Ok(())
    })
}

impl Plug {
    pub fn bring_up(netns: &Netns, name: &str) -> Result<Self> {
        let mut netlink = netns.enter(Netlink::open)?;
        let index = Device::named(&mut netlink, name)?.index;
        let mut link = LinkMessage::default();
        link.header.index = index;
        link.header.flags = LinkFlags::Up;
        link.header.change_mask = LinkFlags::Up;
        netlink.change(SetLink(link), 0).with_context(|| format!("cannot bring {name} up"))?;
        Ok(Self { netlink, index })
    }

    pub fn add_address(&mut self, address: IpNet) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family(address.addr());
        message.header.prefix_len = address.prefix_len();
        message.header.flags = AddressHeaderFlags::Nodad;
        message.header.index = self.index;
        message.attributes = vec![AddressAttribute::Local(address.addr())];
        self.netlink.change(NewAddress(message), CREATE).context("cannot add an address")
    }

    /// A route can pick any congestion control, where a namespace's sysctl may pick only some.
    pub fn add_route(
        &mut self,
        to: IpNet,
        gateway: IpAddr,
        congestion: Option<&str>,
    ) -> Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = family(gateway);
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Static;
        route.header.kind = RouteType::Unicast;
        route.attributes =
            vec![RouteAttribute::Gateway(gateway.into()), RouteAttribute::Oif(self.index)];
        route.header.destination_prefix_length = to.prefix_len();
        route.attributes.push(RouteAttribute::Destination(to.network().into()));
        let metrics = congestion.map(|name| vec![RouteMetric::CcAlgo(name.into())]);
        route.attributes.extend(metrics.map(RouteAttribute::Metrics));
        self.netlink.change(NewRoute(route), CREATE).context("cannot add a route")
    }

    /// Makes what leaves here cross a tail-drop link.
    pub fn throttle(&mut self, link: &Link) -> Result<()> {
        let bytes_per_s = link.rate.bps() / 8;
        let limits = [link.buffer_bytes, 0, 0].map(u32::to_ne_bytes).concat();
        let options = nested([
            (TCA_TBF_PARMS, &[rate_spec(bytes_per_s), rate_spec(0), limits].concat()),
            (TCA_TBF_RATE64, &bytes_per_s.to_ne_bytes()),
            (TCA_TBF_BURST, &BOTTLENECK_BURST_BYTES.to_ne_bytes()),
        ]);
        let tbf = Qdisc { kind: "tbf", options: Some(options) };
        tbf.put(&mut self.netlink, self.index, Handle::ROOT, Handle { major: 1, minor: 0 })
    }
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
