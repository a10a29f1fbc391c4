//! Checks capabilities up front, so that a missing one is named before anything is changed.

use anyhow::{Context, Result};

use crate::failure::Kind;

#[derive(Clone, Copy, Debug)]
pub enum Capability {
    DacReadSearch = 2,
    NetAdmin = 12,
    SysPtrace = 19,
    SysAdmin = 21,
    SysNice = 23,
    Perfmon = 38,
    Bpf = 39,
}

impl Capability {
    fn name(self) -> &'static str {
        match self {
            Self::DacReadSearch => "CAP_DAC_READ_SEARCH",
            Self::SysPtrace => "CAP_SYS_PTRACE",
            Self::SysNice => "CAP_SYS_NICE",
            Self::NetAdmin => "CAP_NET_ADMIN",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::Perfmon => "CAP_PERFMON",
            Self::Bpf => "CAP_BPF",
        }
    }

    fn is_in(self, set: u64) -> bool {
        let implied = matches!(self, Self::Perfmon | Self::Bpf) && Self::SysAdmin.is_in(set);
        implied || set & 1 << self as u8 != 0
    }
}

/// What loading and attaching the programs takes.
pub const FOR_SHAPING: [Capability; 3] =
    [Capability::NetAdmin, Capability::Bpf, Capability::Perfmon];

/// Their names, in one line.
pub fn missing(needed: &[Capability]) -> Result<String> {
    let status = std::fs::read_to_string("/proc/self/status").context("cannot read /proc")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = u64::from_str_radix(effective.context("/proc lists no capabilities")?.trim(), 16)?;

    let missing: Vec<_> =
        needed.iter().filter(|one| !one.is_in(held)).map(|one| one.name()).collect();
    Ok(missing.join(", "))
}

pub fn require(command: &str, needed: &[Capability]) -> Result<()> {
    let missing = missing(needed)?;
    if missing.is_empty() {
        return Ok(());
    }
    Err(Kind::Permission
        .error(format!("`viplane {command}` needs root: this process lacks {missing}")))
}

/// Keeps a busy node's job from delaying a thread that does little but must be on time. Without
/// CAP_SYS_NICE the thread only runs later, so a refusal is no error.
pub fn favour_this_thread() {
    const NICENESS: i32 = -10;
    // SAFETY: the call takes only numbers. On Linux, 0 names the calling thread.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
}
