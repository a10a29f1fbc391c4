//! The only kernel settings that viplane changes, each within a range that a node survives.
//!
//! `net.core.wmem_max` and `rmem_max` are left out. They are read only when a program sizes a
//! socket, which a running job did long ago, so no trial could see them.

use std::ops::RangeInclusive;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TCA_FQ_QUANTUM: u16 = 3;
const TCA_FQ_INITIAL_QUANTUM: u16 = 4;
const TCA_FQ_TIMER_SLACK: u16 = 13;

#[derive(Debug)]
pub struct Allowed {
    pub name: &'static str,
    pub home: Home,
    pub range: RangeInclusive<u64>,
    /// What is tried if the operator gives no values.
    pub tries: &'static [u64],
    pub meaning: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Home {
    Sysctl,
    /// A sysctl of three numbers: the least, the default and the most. The last is the setting.
    TcpBuffer,
    /// A sysctl that the kernel keeps beside a ratio. Writing either sets the other to zero.
    DirtyBytes {
        ratio: &'static str,
    },
    /// An option of viplane's own fq qdiscs.
    Fq {
        option: u16,
    },
    /// Of the device behind a path, which follows the name after a colon.
    ReadAhead,
    /// A file in debugfs, where these went in Linux 5.13.
    Scheduler,
}

pub const ALLOWED: &[Allowed] = &[
    Allowed {
        name: "net.ipv4.tcp_wmem",
        home: Home::TcpBuffer,
        range: MIB..=256 * MIB,
        tries: &[4 * MIB, 16 * MIB, 64 * MIB],
        meaning: "bytes that a send buffer may grow to",
    },
    Allowed {
        name: "net.ipv4.tcp_rmem",
        home: Home::TcpBuffer,
        range: MIB..=256 * MIB,
        tries: &[6 * MIB, 32 * MIB, 128 * MIB],
        meaning: "bytes that a receive buffer may grow to",
    },
    Allowed {
        name: "net.ipv4.tcp_limit_output_bytes",
        home: Home::Sysctl,
        range: 128 * KIB..=16 * MIB,
        tries: &[256 * KIB, MIB, 4 * MIB],
        meaning: "bytes of a socket in the qdisc and the NIC",
    },
    Allowed {
        name: "net.ipv4.tcp_slow_start_after_idle",
        home: Home::Sysctl,
        range: 0..=1,
        tries: &[0, 1],
        meaning: "whether a pause shrinks TCP's window",
    },
    Allowed {
        name: "fq.quantum",
        home: Home::Fq { option: TCA_FQ_QUANTUM },
        range: 3000..=MIB,
        tries: &[16 * KIB, 64 * KIB],
        meaning: "bytes that a flow sends in its turn",
    },
    Allowed {
        name: "fq.initial_quantum",
        home: Home::Fq { option: TCA_FQ_INITIAL_QUANTUM },
        range: 15_000..=MIB,
        tries: &[64 * KIB, 256 * KIB],
        meaning: "bytes that a new flow sends at once",
    },
    Allowed {
        name: "fq.timer_slack",
        home: Home::Fq { option: TCA_FQ_TIMER_SLACK },
        range: 1000..=100_000,
        tries: &[2000, 50_000],
        meaning: "nanoseconds that fq's timer may be late",
    },
    Allowed {
        name: "vm.dirty_background_bytes",
        home: Home::DirtyBytes { ratio: "vm.dirty_background_ratio" },
        range: 16 * MIB..=16 * GIB,
        tries: &[64 * MIB, 512 * MIB],
        meaning: "unwritten bytes at which write-back starts",
    },
    Allowed {
        name: "vm.dirty_bytes",
        home: Home::DirtyBytes { ratio: "vm.dirty_ratio" },
        range: 256 * MIB..=256 * GIB,
        tries: &[512 * MIB, 4 * GIB, 32 * GIB],
        meaning: "unwritten bytes at which a writer waits",
    },
    Allowed {
        name: "vm.dirty_expire_centisecs",
        home: Home::Sysctl,
        range: 100..=6000,
        tries: &[500, 3000],
        meaning: "the age at which data is written back",
    },
    Allowed {
        name: "vm.dirty_writeback_centisecs",
        home: Home::Sysctl,
        range: 50..=1500,
        tries: &[100, 500],
        meaning: "how often write-back looks for such data",
    },
    Allowed {
        name: "read_ahead_kb",
        home: Home::ReadAhead,
        range: 64..=32_768,
        tries: &[128, 1024, 8192],
        meaning: "KiB read ahead, in files opened later",
    },
    Allowed {
        name: "sched.base_slice_ns",
        home: Home::Scheduler,
        range: 500_000..=24_000_000,
        tries: &[750_000, 3_000_000, 12_000_000],
        meaning: "a task's turn on a CPU, from Linux 6.6",
    },
    Allowed {
        name: "sched.min_granularity_ns",
        home: Home::Scheduler,
        range: 500_000..=24_000_000,
        tries: &[750_000, 3_000_000, 12_000_000],
        meaning: "a task's shortest turn, before Linux 6.6",
    },
    Allowed {
        name: "sched.migration_cost_ns",
        home: Home::Scheduler,
        range: 100_000..=5_000_000,
        tries: &[250_000, 5_000_000],
        meaning: "how long a task that ran stays on its CPU",
    },
    Allowed {
        name: "kernel.sched_autogroup_enabled",
        home: Home::Sysctl,
        range: 0..=1,
        tries: &[0, 1],
        meaning: "whether a session's tasks share one turn",
    },
    Allowed {
        name: "kernel.numa_balancing",
        home: Home::Sysctl,
        range: 0..=1,
        tries: &[0, 1],
        meaning: "whether pages follow the tasks that use them",
    },
];

impl Allowed {
    /// Whether sysctl.d can hold it.
    pub fn is_sysctl(&self) -> bool {
        matches!(self.home, Home::Sysctl | Home::TcpBuffer | Home::DirtyBytes { .. })
    }

    /// As the operator writes it.
    pub fn usage(&self) -> String {
        format!("{}{}", self.name, if self.home == Home::ReadAhead { ":PATH" } else { "" })
    }
}
