//! What newer kernels have and viplane can do without. Each is probed, never told by a version.

use libbpf_rs::{ProgramType, libbpf_sys};

use super::sys;
use crate::policy::Direction;

const LOOPBACK: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Feature {
    /// Links for TC programs (Linux 6.6); without, cls_bpf filters
    Tcx,
    /// Stamps that name their clock (5.18); without, plain ones
    StampType,
    /// Copying payload at XDP (5.18); without, TC ingress classifies
    XdpLoad,
}

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub tcx: bool,
    pub stamp_type: bool,
    pub xdp_load: bool,
}

impl Features {
    pub fn probe(without: &[Feature]) -> Self {
        let has = |feature, probe: &dyn Fn() -> bool| !without.contains(&feature) && probe();
        let helper = |kind: ProgramType, helper| kind.is_helper_supported(helper).unwrap_or(false);
        Self {
            tcx: has(Feature::Tcx, &|| sys::tcx_programs(LOOPBACK, Direction::Egress).is_ok()),
            stamp_type: has(Feature::StampType, &|| {
                helper(ProgramType::SchedCls, libbpf_sys::BPF_FUNC_skb_set_tstamp)
            }),
            xdp_load: has(Feature::XdpLoad, &|| {
                helper(ProgramType::Xdp, libbpf_sys::BPF_FUNC_xdp_load_bytes)
            }),
        }
    }
}
