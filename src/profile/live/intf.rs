//! The types of `bpf/profile_intf.h`, generated from BTF.

use std::net::{IpAddr, SocketAddr};

use plain::Plain;

#[allow(clippy::undocumented_unsafe_blocks)]
pub mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/profile.skel.rs"));
}
pub use skeleton::types::{
    arrival_record, descriptor_place, life_record, probe_flag, profile_limit, record_head,
    record_kind, resume_record, sleep, stack_record, waker,
};

macro_rules! plain {
    ($($type:ty),*) => {
        // SAFETY: these hold only integers.
        $(unsafe impl Plain for $type {})*
    };
}
plain!(record_head, stack_record, resume_record, life_record, arrival_record);

impl stack_record {
    /// The innermost first.
    pub fn kernel_addresses(&self) -> &[u64] {
        self.kernel.get(..self.kernel_frames as usize).unwrap_or_default()
    }

    pub fn user_addresses(&self) -> &[u64] {
        self.user.get(..self.user_frames as usize).unwrap_or_default()
    }
}

impl arrival_record {
    pub fn peer(&self) -> SocketAddr {
        (IpAddr::from(self.remote_address).to_canonical(), self.remote_port).into()
    }
}
