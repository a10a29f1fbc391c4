//! The kernel's half: loading and attaching the programs, their maps, and the two shapers.

mod attach;
mod edt;
mod features;
mod flow;
mod flows;
mod htb;
pub mod intf;
mod mapped;
mod meters;
pub mod native;
pub mod neighbours;
mod off_switch;
mod port;
mod programs;
mod round_trips;
mod rules;
mod ruleset;
mod sampler;
mod schedule;
mod shaper;
mod slices;
mod sys;
mod tables;

pub use attach::{IngressHook, TcHookKind};
pub use features::{Feature, Features};
pub use flow::{Cause, Collective, Evidence, Flow, FlowId, JobTie, Tunnel, Volume};
pub use flows::{FlowCounts, FlowEvents, FlowTable, News, OwnerAnswer};
pub use meters::{Counters, LaneTotals, Totals};
pub use off_switch::OffSwitch;
pub use port::{Installer, Orders, Port, PortInfo, PortOptions};
pub use programs::{Hook, KERNEL_BTF, LoadOptions, Programs};
pub use rules::RuleMaps;
pub use schedule::{LEASE, Schedules};
pub use shaper::{Qdiscs, ShaperKind};
pub use slices::Slices;
pub(crate) use sys::program_info;
pub use sys::{
    ProgramInfo, Skb, TestRun, attach_tcx, attach_xdp, tcx_programs, test_run, test_run_repeatedly,
};
pub use tables::Tables;
