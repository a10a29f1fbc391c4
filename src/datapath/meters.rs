//! The programs' counters, summed over the CPUs.

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intf::{self, counter, from_bytes};
use crate::policy::{Direction, PerDirection, PerLane};

/// The fields are those of `struct lane_meter`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LaneTotals {
    pub packets: u64,
    pub bytes: u64,
    pub unshaped_bytes: u64,
    pub acked_bytes: u64,
    pub delay_ns: u64,
    pub queue_ns: u64,
    pub marked: u64,
    pub dropped: u64,
    pub windows_lowered: u64,
    pub yields: u64,
    pub round_trips: u64,
    pub fabric_queue_ns: u64,
    pub fabric_marks: u64,
    pub losses: u64,
}

macro_rules! counters {
    ($($field:ident: $number:ident,)*) => {
        /// Packets that took an unusual path.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Counters {
            $(pub $field: u64,)*
        }

        impl Counters {
            fn read(count: impl Fn(counter) -> u64) -> Self {
                Self { $($field: count(counter::$number),)* }
            }

            fn since(&self, earlier: &Self) -> Self {
                Self { $($field: self.$field.wrapping_sub(earlier.$field),)* }
            }

            pub fn by_name(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($field), self.$field),)*].into_iter()
            }
        }
    };
}

counters! {
    not_ip: COUNTER_NOT_IP,
    link_control: COUNTER_LINK_CONTROL,
    malformed: COUNTER_MALFORMED,
    flow_table_full: COUNTER_FLOW_TABLE_FULL,
    events_lost: COUNTER_EVENTS_LOST,
    lease_expired: COUNTER_LEASE_EXPIRED,
    foreign_stamp: COUNTER_FOREIGN_STAMP,
    map_error: COUNTER_MAP_ERROR,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub lanes: PerDirection<PerLane<LaneTotals>>,
    pub counters: Counters,
}

pub struct Meters(MapHandle);

impl Meters {
    pub fn new(map: MapHandle) -> Self {
        Self(map)
    }

    pub fn read(&self) -> Result<Totals> {
        let copies = self.0.lookup_percpu(&0_u32.to_ne_bytes(), MapFlags::ANY)?;
        let copies = copies.context("the meters are missing")?;
        let cpus: Vec<intf::meters> = copies.iter().filter_map(|copy| from_bytes(copy)).collect();

        let lanes = |direction: Direction| {
            PerLane::from_fn(|lane| {
                let sum = |field: fn(&intf::lane_meter) -> u64| {
                    let of = |cpu: &intf::meters| {
                        field(&cpu.directions[direction as usize].lanes[lane as usize])
                    };
                    cpus.iter().map(of).fold(0, u64::wrapping_add)
                };
                LaneTotals {
                    packets: sum(|meter| meter.packets),
                    bytes: sum(|meter| meter.bytes),
                    unshaped_bytes: sum(|meter| meter.unshaped_bytes),
                    acked_bytes: sum(|meter| meter.acked_bytes),
                    delay_ns: sum(|meter| meter.delay_ns),
                    queue_ns: sum(|meter| meter.queue_ns),
                    marked: sum(|meter| meter.marked),
                    dropped: sum(|meter| meter.dropped),
                    windows_lowered: sum(|meter| meter.windows_lowered),
                    yields: sum(|meter| meter.yields),
                    round_trips: sum(|meter| meter.round_trips),
                    fabric_queue_ns: sum(|meter| meter.fabric_queue_ns),
                    fabric_marks: sum(|meter| meter.fabric_marks),
                    losses: sum(|meter| meter.losses),
                }
            })
        };
        let count = |which: counter| cpus.iter().map(|cpu| cpu.counters[which.0 as usize]).sum();
        Ok(Totals { lanes: PerDirection::from_fn(lanes), counters: Counters::read(count) })
    }
}

impl Totals {
    pub fn since(&self, earlier: &Self) -> Self {
        let way =
            |way| PerLane::from_fn(|lane| self.lanes[way][lane].since(&earlier.lanes[way][lane]));
        Self { lanes: PerDirection::from_fn(way), counters: self.counters.since(&earlier.counters) }
    }
}

impl LaneTotals {
    /// The sums of delays can wrap on a busy link, which a difference survives.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            packets: self.packets.wrapping_sub(earlier.packets),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            unshaped_bytes: self.unshaped_bytes.wrapping_sub(earlier.unshaped_bytes),
            acked_bytes: self.acked_bytes.wrapping_sub(earlier.acked_bytes),
            delay_ns: self.delay_ns.wrapping_sub(earlier.delay_ns),
            queue_ns: self.queue_ns.wrapping_sub(earlier.queue_ns),
            marked: self.marked.wrapping_sub(earlier.marked),
            dropped: self.dropped.saturating_sub(earlier.dropped),
            windows_lowered: self.windows_lowered.wrapping_sub(earlier.windows_lowered),
            yields: self.yields.wrapping_sub(earlier.yields),
            round_trips: self.round_trips.wrapping_sub(earlier.round_trips),
            fabric_queue_ns: self.fabric_queue_ns.wrapping_sub(earlier.fabric_queue_ns),
            fabric_marks: self.fabric_marks.wrapping_sub(earlier.fabric_marks),
            losses: self.losses.wrapping_sub(earlier.losses),
        }
    }
}
