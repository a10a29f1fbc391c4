//! What else the node was short of. Whatever the kernel does not count is left out.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};

use super::counters::Counters;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostLine {
    /// When the interval ended.
    pub at_ms: f64,
    pub interval_ms: f64,
    pub counts: Counts,
}

pub type Counts = BTreeMap<String, u64>;

pub struct HostMeter {
    counters: Counters,
    totals: Counts,
}

impl HostMeter {
    pub fn start() -> Self {
        let mut meter = Self { counters: Counters::of_all_cpus(), totals: Counts::new() };
        meter.since_last();
        meter
    }

    pub fn since_last(&mut self) -> Counts {
        let mut totals = totals(|file| fs::read_to_string(file).unwrap_or_default());
        totals.extend(self.counters.read().map(|(name, count)| (name.into(), count)));
        let earlier = std::mem::replace(&mut self.totals, totals);
        let new = |(name, then): (String, u64)| {
            self.totals.get(&name).map(|now| (name, now.saturating_sub(then)))
        };
        earlier.into_iter().filter_map(new).collect()
    }
}

fn totals(read: impl Fn(&str) -> String) -> Counts {
    let mut totals = Counts::new();
    let mut add = |name: &str, count: Option<u64>| {
        count.inspect(|count| *totals.entry(name.into()).or_default() += count);
    };
    let column = |line: &str, index: usize, radix: u32| {
        u64::from_str_radix(line.split_whitespace().nth(index)?, radix).ok()
    };

    for resource in ["cpu", "memory", "io"] {
        let some = read(&format!("/proc/pressure/{resource}"));
        let total = some.split_once("total=").and_then(|(_, total)| column(total, 0, 10));
        add(&format!("{resource}_stalled_us"), total);
    }
    for cpu in read("/proc/schedstat").lines().filter(|line| line.starts_with("cpu")) {
        add("run_queue_wait_ns", column(cpu, 8, 10));
        add("timeslices", column(cpu, 9, 10));
    }
    // A kernel without CONFIG_SCHEDSTATS still keeps these for each task.
    let own = read("/proc/thread-self/schedstat");
    add("recorder_run_queue_wait_ns", column(&own, 1, 10));
    add("recorder_timeslices", column(&own, 2, 10));

    for cpu in read("/proc/net/softnet_stat").lines() {
        add("backlog_drops", column(cpu, 1, 16));
        add("softirq_squeezes", column(cpu, 2, 16));
    }
    let tables = read("/proc/net/snmp") + &read("/proc/net/netstat");
    for (name, title) in
        [("tcp_retransmits", "RetransSegs"), ("tcp_memory_pressure_ms", "TCPMemoryPressuresChrono")]
    {
        let below = |(titles, values): (&str, &str)| {
            column(values, titles.split_whitespace().position(|other| other == title)?, 10)
        };
        add(name, tables.lines().zip(tables.lines().skip(1)).find_map(below));
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_count_comes_from_its_column_and_a_missing_file_gives_none() {
        let totals = totals(|file| {
            String::from(match file {
                "/proc/pressure/io" => "some avg10=4.61 total=146\nfull avg10=2.38 total=58\n",
                "/proc/schedstat" => {
                    "version 15\ncpu0 0 0 1 2 3 4 500 60 7\ndomain0 3 9 9 9 9 9 9 9 9 9\n\
                     cpu1 0 0 1 2 3 4 500 40 3\n"
                }
                "/proc/net/softnet_stat" => "00005309 0000000a 00000001\n00000008 00000010 0\n",
                "/proc/net/snmp" => "Tcp: MaxConn RetransSegs InErrs\nTcp: -1 12 0\n",
                _ => "",
            })
        });
        let expected = [
            ("backlog_drops", 26),
            ("io_stalled_us", 146),
            ("run_queue_wait_ns", 100),
            ("softirq_squeezes", 1),
            ("tcp_retransmits", 12),
            ("timeslices", 10),
        ];
        assert_eq!(totals, expected.map(|(name, count)| (name.into(), count)).into());
    }
}
