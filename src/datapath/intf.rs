//! The types of `bpf/intf.h`, generated from BTF.

use plain::Plain;

use crate::policy::{self, Direction, Lane, StackId};

#[allow(clippy::undocumented_unsafe_blocks)]
pub(super) mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/datapath.skel.rs"));
}
pub use skeleton::types::*;

macro_rules! plain {
    ($($type:ty),*) => {
        // SAFETY: these hold only integers, and their padding is spelt out as fields.
        $(unsafe impl Plain for $type {})*
    };
}
plain!(flow_key, flow, flow_event, shared, switches, plan, budget, meters);
plain!(peer_key, scopes, port_key, rule_match, ruleset, name_state);
plain!(owner_answer, server_name, off_switch, slice, slice_meters);

// Policy cannot see this file, so it has its own copies of these.
const _: () = {
    assert!(Lane::Vip as u32 == lane::LANE_VIP.0);
    assert!(Lane::Standard as u32 == lane::LANE_STANDARD.0);
    assert!(Lane::Bulk as u32 == lane::LANE_BULK.0);
    assert!(Direction::Egress as u32 == direction::DIR_EGRESS.0);
    assert!(Direction::Ingress as u32 == direction::DIR_INGRESS.0);
    assert!(policy::MAX_SCOPE_DEPTH == limit::MAX_SCOPE_DEPTH.0 as usize);
    assert!(2 * policy::MAX_RULE_ENTRIES == limit::MAX_RULE_ENTRIES.0 as usize);
    assert!(2 * policy::MAX_TRUSTED_PEERS == limit::MAX_TRUSTED_PEERS.0 as usize);
    assert!(2 * policy::MAX_TIER_PEERS == limit::MAX_TIER_PEERS.0 as usize - 2);
    assert!(policy::MAX_TIERS == limit::MAX_TIERS.0 as usize);
    assert!(policy::MAX_JOBS == limit::MAX_JOBS.0 as usize);
    assert!(crate::control::context::MAX_PATHS == limit::MAX_PATHS.0 as usize);
    assert!(policy::MAX_SELECTORS == limit::MAX_SELECTORS.0 as usize);
    assert!(policy::MAX_SIGNATURES == limit::MAX_SIGNATURES.0 as usize);
    assert!(policy::OPENING_BYTES == limit::OPENING_BYTES.0 as usize);
    assert!(policy::MAX_STACKS == limit::MAX_STACKS.0 as usize);
    assert!(policy::MAX_STACK_PORTS == limit::MAX_STACK_PORTS.0 as usize);
    assert!(policy::MAX_NAME_STATES == limit::MAX_NAME_STATES.0 as usize);
    assert!(StackId::NAMED_IN_KERNEL.len() == stack::STACK_HTTP_UPLOAD.0 as usize);
    assert!(crate::host::ROOT_HANDLE.major as u32 == limit::QDISC_MAJOR.0);
};

pub fn bytes_of<T: Plain>(value: &T) -> &[u8] {
    // SAFETY: a type that is `Plain` here has no hidden padding, so every byte is initialised.
    unsafe { plain::as_bytes(value) }
}

/// Map lookups return unaligned bytes, so they are copied.
pub fn from_bytes<T: Plain + Default>(bytes: &[u8]) -> Option<T> {
    let mut value = T::default();
    value.copy_from_bytes(bytes).ok().map(|()| value)
}

pub fn lane_from(number: u8) -> Lane {
    Lane::ALL.get(usize::from(number)).copied().unwrap_or(Lane::Standard)
}
