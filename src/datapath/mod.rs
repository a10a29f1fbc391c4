//! The kernel's half: loading and attaching the programs, their maps, and the two shapers.

mod attach;
mod edt;
mod flow;
mod flows;
mod htb;
pub mod intf;
mod mapped;
mod meters;
pub mod native;
mod port;
mod programs;
mod rules;
mod ruleset;
mod sampler;
mod schedule;
mod shaper;
mod sys;

pub use attach::{IngressHook, TcHookKind};
pub use flow::{Cause, Collective, Evidence, Flow, FlowId, JobTie, Tunnel, Volume};
pub use flows::{FlowCounts, FlowEvents, FlowTable, News, OwnerAnswer};
pub use meters::{Counters, LaneTotals, Totals};
pub use port::{Installer, Port, PortInfo, PortOptions};
pub use programs::{Hook, LoadOptions, Programs, Tables};
pub use rules::RuleMaps;
pub use schedule::{LEASE, Schedules};
pub use shaper::ShaperKind;
pub use sys::{Skb, TestRun, attach_xdp, test_run};
