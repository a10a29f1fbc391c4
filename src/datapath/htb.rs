//! The `htb` shaper.
//!
//! ```text
//! link ─┬─ vip                          static link ─┬─ standard     static vip
//!       ├─ standard ─┬─ light                        └─ bulk
//!       │            └─ heavy
//!       └─ bulk ─┬─ light
//!                ├─ data, and its siding
//!                ├─ the data of each slice that may have a ceiling
//!                └─ ACKs, and theirs
//! ```
//!
//! Vip's own rate has no limit, so its packets never wait, but HTB still charges them to the
//! link class. That class's debt is the time that the real link needs to carry them, and until it
//! is paid nobody can borrow. So bulk yields from the next packet on, with no help from us.
//!
//! Bulk's own rate is served regardless, and so is only a trickle until its floor is due. The
//! classes on the right never change; the programs use them when the lease has run out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::Orders;
use super::edt::put_root;
use super::intf::htb_class as id;
use crate::control::context::Slice;
use crate::control::{LanePlan, Plan, Time};
use crate::host::htb::{self, Bucket, Class, USUAL_QUANTUM};
use crate::host::qdisc::{Handle, Node, Qdisc, Stats};
use crate::host::{Device, Netlink, ROOT_HANDLE};
use crate::policy::{Lane, PerDirection, PerLane, Rate};

/// The link's saved-up time leaves as a burst and queues in the fabric, so it is short. A
/// ceiling's only makes up for a late timer.
const LINK_CREDIT: Duration = Duration::from_micros(250);
const CEILING_CREDIT: Duration = Duration::from_millis(4);
/// One GSO packet in 200 ms. HTB keeps debt as time, so at a lower rate one packet would leave a
/// debt that outlasts the moment when the floor is due.
const TRICKLE: Rate = Rate::from_bps(2_800_000);
/// Vip traffic that outruns the link rate we were told must not store up debt without end.
const MAX_LINK_DEBT: Duration = Duration::from_millis(50);
const LEAST_QUANTUM: u64 = 3000;
const MAX_LEAF_BYTES: u64 = 256 << 20;
/// With Ethernet, IPv4 and timestamps.
const ACK_BYTES: f64 = 66.0;

const LEAVES: [(id, Lane); 11] = [
    (id::HTB_VIP, Lane::Vip),
    (id::HTB_STANDARD_LIGHT, Lane::Standard),
    (id::HTB_STANDARD_HEAVY, Lane::Standard),
    (id::HTB_BULK_LIGHT, Lane::Bulk),
    (id::HTB_BULK_DATA, Lane::Bulk),
    (id::HTB_BULK_DATA_SIDING, Lane::Bulk),
    (id::HTB_BULK_ACKS, Lane::Bulk),
    (id::HTB_BULK_ACKS_SIDING, Lane::Bulk),
    (id::HTB_STATIC_VIP, Lane::Vip),
    (id::HTB_STATIC_STANDARD, Lane::Standard),
    (id::HTB_STATIC_BULK, Lane::Bulk),
];

pub struct HtbShaper {
    device: u32,
    adaptive: Vec<Class>,
    /// Those that have a class. It stays, so that no packet in it is lost.
    slices: BTreeSet<Slice>,
    /// Our model of the link class's debt, which the kernel gives no way to clear.
    link_debt: Duration,
    link_rate: Rate,
    link_sent: Option<(Time, u64)>,
    /// As last read, the packets that had been sent by then, and whether those had all left.
    classes: Vec<Node>,
    packets: u64,
    is_at_rest: bool,
}

impl HtbShaper {
    pub fn install(
        netlink: &mut Netlink,
        device: &Device,
        fallback: &PerDirection<Plan>,
    ) -> Result<Self> {
        put_root(netlink, device, htb::qdisc())?;
        let mut shaper = Self {
            device: device.index,
            adaptive: Vec::new(),
            slices: BTreeSet::new(),
            link_debt: Duration::ZERO,
            link_rate: Rate::MAX,
            link_sent: None,
            classes: Vec::new(),
            packets: 0,
            is_at_rest: false,
        };
        shaper.apply(netlink, &fallback.into())?;
        shaper.set_fallback(netlink, &fallback.egress)?;
        Ok(shaper)
    }

    pub fn set_fallback(&mut self, netlink: &mut Netlink, plan: &Plan) -> Result<()> {
        let link = plan.link_rate.unwrap_or(Rate::MAX);
        let lane =
            |class, lane: Lane| lane_class(class, id::HTB_STATIC_LINK, &plan.lanes[lane], lane);
        for class in [
            link_class(id::HTB_STATIC_LINK, link),
            vip_class(id::HTB_STATIC_VIP, id::HTB_DIRECT, plan),
            lane(id::HTB_STATIC_STANDARD, Lane::Standard),
            lane(id::HTB_STATIC_BULK, Lane::Bulk),
        ] {
            class.put(netlink, self.device)?;
        }

        let slices = self.slices.iter().map(|&slice| (class_of(slice), Lane::Bulk));
        LEAVES.into_iter().chain(slices).try_for_each(|leaf| self.bound(netlink, leaf, plan))
    }

    /// The programs drop by the delay that we measure. This bounds it when we cannot.
    fn bound(&self, netlink: &mut Netlink, (leaf, lane): (id, Lane), plan: &Plan) -> Result<()> {
        let lane = &plan.lanes[lane];
        let bytes = plan.open_rate(lane).unwrap_or(Rate::MAX).bytes_in(lane.drop_after);
        let own_handle = Handle { major: ROOT_HANDLE.major + leaf.0 as u16, minor: 0 };
        let fifo = Qdisc::bfifo(bytes.min(MAX_LEAF_BYTES) as u32);
        fifo.put(netlink, self.device, handle(leaf), own_handle)
    }

    pub fn apply(&mut self, netlink: &mut Netlink, orders: &Orders) -> Result<()> {
        let plan = &orders.link.egress;
        let stated = plan.link_rate.unwrap_or(Rate::MAX);
        self.link_rate = if self.link_debt > MAX_LINK_DEBT { Rate::MAX } else { stated };

        let PerLane { standard, bulk, .. } = plan.lanes;
        let trickle = TRICKLE.min(stated.scaled(0.01)).min(bulk.ceiling.unwrap_or(TRICKLE));
        let bulk = LanePlan { guarantee: bulk.guarantee.max(trickle), ..bulk };
        let light_bulk = LanePlan { guarantee: bulk.light_rate.unwrap_or_default(), ..bulk };
        let borrower = LanePlan { guarantee: Rate::ZERO, ..standard };
        let part = |class, guarantee, ceiling: Option<Rate>| {
            lane_class(class, id::HTB_BULK, &LanePlan { guarantee, ceiling, ..bulk }, Lane::Bulk)
        };
        // The paths share the sidings, at the slowest pace that any asks for.
        let paths = || std::iter::once(&orders.link).chain(&orders.uplinks);
        let sided = paths().filter_map(|path| path.egress.siding_rate).min();
        let sided_acks = paths().filter_map(|path| ack_siding_rate(&path.ingress)).min();
        let quantum = data_quantum(orders);
        let mut classes = vec![
            link_class(id::HTB_LINK, self.link_rate),
            vip_class(id::HTB_VIP, id::HTB_LINK, plan),
            lane_class(id::HTB_STANDARD, id::HTB_LINK, &standard, Lane::Standard),
            lane_class(id::HTB_STANDARD_LIGHT, id::HTB_STANDARD, &standard, Lane::Vip),
            lane_class(id::HTB_STANDARD_HEAVY, id::HTB_STANDARD, &borrower, Lane::Standard),
            lane_class(id::HTB_BULK, id::HTB_LINK, &bulk, Lane::Bulk),
            lane_class(id::HTB_BULK_LIGHT, id::HTB_BULK, &light_bulk, Lane::Standard),
            Class { quantum, ..part(id::HTB_BULK_DATA, Rate::ZERO, None) },
            part(id::HTB_BULK_DATA_SIDING, Rate::ZERO, sided),
            part(id::HTB_BULK_ACKS, Rate::MAX, None),
            part(id::HTB_BULK_ACKS_SIDING, sided_acks.unwrap_or(Rate::MAX), sided_acks),
        ];
        let queued = orders.slices.iter().map(|(slice, plans)| (*slice, plans.egress));
        let queued =
            queued.filter_map(|(slice, plan)| Some((slice, plan.ceiling, plan.queue_share?)));
        classes.extend(queued.clone().map(|(slice, ceiling, weight)| Class {
            quantum: quantum * u32::from(weight),
            ..part(class_of(slice), Rate::ZERO, ceiling)
        }));

        let applied = std::mem::take(&mut self.adaptive);
        for class in classes.iter().filter(|class| !applied.contains(class)) {
            class.put(netlink, self.device)?;
        }
        self.adaptive = classes;
        for (slice, ..) in queued {
            if !self.slices.contains(&slice) {
                self.bound(netlink, (class_of(slice), Lane::Bulk), plan)?;
                self.slices.insert(slice);
            }
        }
        Ok(())
    }

    /// What each lane's classes have sent, dropped and queued, and the slices' queued bytes.
    /// `packets` is the programs' count, which spares an idle device the question.
    pub fn read(
        &mut self,
        netlink: &mut Netlink,
        packets: u64,
        now: Time,
    ) -> Result<(PerLane<Stats>, BTreeMap<Slice, u64>)> {
        let has_news = std::mem::replace(&mut self.packets, packets) != packets;
        if has_news || !self.is_at_rest {
            self.is_at_rest = false;
            self.classes = htb::classes(netlink, self.device)?;
            // A packet is counted before it is queued, so it may be missing until the next time.
            self.is_at_rest =
                !has_news && self.classes.iter().all(|class| class.stats.backlog_packets == 0);
        }
        let stats = |class| {
            let found = self.classes.iter().find(|node| node.handle == handle(class));
            found.map(|node| node.stats).unwrap_or_default()
        };

        let sent = stats(id::HTB_LINK).sent_bytes;
        if let Some((then, before)) = self.link_sent.replace((now, sent)) {
            let charged = self.link_rate.time_for(sent.saturating_sub(before));
            self.link_debt = (self.link_debt + charged).saturating_sub(now - then);
        }

        let of_slices = || self.slices.iter().map(|&slice| (class_of(slice), Lane::Bulk));
        let lanes = PerLane::from_fn(|lane| {
            let all = || LEAVES.into_iter().chain(of_slices());
            let leaves = || all().filter(|leaf| leaf.1 == lane).map(|leaf| stats(leaf.0));
            let sum = |field: fn(Stats) -> u64| leaves().map(field).sum::<u64>();
            Stats {
                sent_bytes: sum(|leaf| leaf.sent_bytes),
                drops: sum(|leaf| leaf.drops),
                backlog_packets: sum(|leaf| leaf.backlog_packets),
                backlog_bytes: sum(|leaf| leaf.backlog_bytes),
            }
        });
        let backlog = |&slice: &Slice| (slice, stats(class_of(slice)).backlog_bytes);
        Ok((lanes, self.slices.iter().map(backlog).collect()))
    }
}

/// Steered flows keep only their target queued, so a longer turn would starve the other slices.
fn data_quantum(orders: &Orders) -> u32 {
    let plan = &orders.link.egress;
    let has_rivals = orders.slices.iter().any(|(_, plans)| plans.egress.queue_share.is_some());
    let steered = plan.link_rate.zip(plan.lanes.bulk.steering).filter(|_| has_rivals);
    let queued = steered.map_or(u64::MAX, |(rate, steering)| rate.bytes_in(steering.target));
    queued.clamp(LEAST_QUANTUM, USUAL_QUANTUM.into()) as u32
}

fn class_of(slice: Slice) -> id {
    id(id::HTB_FIRST_SLICE.0 + slice.id() as u32 * id::HTB_CLASS_STEP.0)
}

/// Each ACK in the siding releases one least window.
fn ack_siding_rate(ingress: &Plan) -> Option<Rate> {
    let window = ingress.lanes.bulk.steering?.least_window;
    Some(ingress.siding_rate?.scaled(ACK_BYTES / window as f64))
}

fn handle(class: id) -> Handle {
    Handle { minor: class.0 as u16, ..ROOT_HANDLE }
}

fn bucket(rate: Rate, credit: Duration) -> Bucket {
    Bucket { bytes_per_s: rate.max(Rate::MIN).bps() / 8, credit }
}

fn link_class(class: id, rate: Rate) -> Class {
    let rate = bucket(rate, LINK_CREDIT);
    Class {
        id: handle(class),
        parent: ROOT_HANDLE,
        rate,
        ceil: rate,
        priority: 0,
        quantum: USUAL_QUANTUM,
    }
}

fn vip_class(class: id, parent: id, plan: &Plan) -> Class {
    let rate = bucket(plan.lanes.vip.ceiling.unwrap_or(Rate::MAX), CEILING_CREDIT);
    Class {
        id: handle(class),
        parent: handle(parent),
        rate,
        ceil: rate,
        priority: 0,
        quantum: USUAL_QUANTUM,
    }
}

/// `rank` is the lane whose place it takes when classes borrow.
fn lane_class(class: id, parent: id, lane: &LanePlan, rank: Lane) -> Class {
    Class {
        id: handle(class),
        parent: handle(parent),
        rate: bucket(lane.guarantee, CEILING_CREDIT),
        ceil: bucket(lane.ceiling.unwrap_or(Rate::MAX), CEILING_CREDIT),
        priority: rank as u32,
        quantum: USUAL_QUANTUM,
    }
}
