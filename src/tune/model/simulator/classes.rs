//! HTB's classes for bulk, as datapath/htb.rs sets them. Unlike a stamp, a class decides late.

use std::collections::VecDeque;
use std::time::Duration;

use super::Packet;
use crate::control::{Plan, Time};
use crate::policy::Rate;

const LINK_CREDIT: Duration = Duration::from_micros(250);
const CLASS_CREDIT: Duration = Duration::from_millis(4);

#[derive(Default)]
pub struct Classes {
    queue: VecDeque<Packet>,
    pub backlog_bytes: u64,
    /// When each is out of debt.
    link: Time,
    floor: Time,
    ceiling: Time,
}

fn charge(clock: &mut Time, earliest: Time, rate: Option<Rate>, bytes: u32) {
    if let Some(rate) = rate.filter(|&rate| rate > Rate::ZERO) {
        *clock = earliest.max(*clock) + rate.time_for(bytes.into());
    }
}

impl Classes {
    pub fn charge_link(&mut self, now: Time, plan: &Plan, bytes: u32) {
        charge(&mut self.link, now.before(LINK_CREDIT), plan.link_rate, bytes);
    }

    pub fn enqueue(&mut self, packet: Packet) {
        self.backlog_bytes += u64::from(packet.bytes);
        self.queue.push_back(packet);
    }

    /// When the next packet may leave, if nothing changes.
    pub fn next_turn(&self, plan: &Plan) -> Option<Time> {
        let has_floor = plan.lanes.bulk.guarantee > Rate::ZERO;
        let open = if has_floor { self.link.min(self.floor) } else { self.link };
        (!self.queue.is_empty()).then_some(open.max(self.ceiling))
    }

    pub fn dequeue(&mut self, now: Time, plan: &Plan) -> Option<Packet> {
        self.next_turn(plan).filter(|&turn| turn <= now)?;
        let (packet, bulk) = (self.queue.pop_front()?, &plan.lanes.bulk);
        self.backlog_bytes -= u64::from(packet.bytes);
        if self.floor <= now {
            charge(&mut self.floor, now.before(CLASS_CREDIT), Some(bulk.guarantee), packet.bytes);
        }
        charge(&mut self.ceiling, now.before(CLASS_CREDIT), bulk.ceiling, packet.bytes);
        self.charge_link(now, plan, packet.bytes);
        Some(packet)
    }
}
