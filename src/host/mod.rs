//! The machine: netlink, devices, qdiscs, and a journal of what was changed on it.

pub mod bpffs;
mod caller;
pub mod cgroup;
mod change;
mod clock;
mod device;
mod device_lock;
mod ethtool;
pub mod files;
pub mod htb;
mod journal;
pub mod json_lines;
mod link_watch;
pub mod netlink;
mod pause_marks;
pub mod privilege;
pub mod qdisc;
mod rdma;
pub mod resolver;
mod run_dir;
mod selection;

pub use caller::Caller;
pub use change::{Change, FILTER_HANDLE, FILTER_PRIORITY, ROOT_HANDLE};
pub use clock::{monotonic_nanos, wall_offset_nanos};
pub use device::Device;
pub use device_lock::DeviceLock;
pub use journal::Journal;
pub use link_watch::LinkWatch;
pub use netlink::Netlink;
pub use pause_marks::PauseMarks;
pub use rdma::RdmaPort;
pub use run_dir::RunDir;
pub use selection::Selection;

pub fn boot_id() -> std::io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Names this thread's network namespace, for as long as the namespace lives.
pub fn netns_id() -> anyhow::Result<u64> {
    use anyhow::Context;
    use std::os::unix::fs::MetadataExt;

    let path = "/proc/thread-self/ns/net";
    Ok(std::fs::metadata(path).with_context(|| format!("cannot read {path}"))?.ino())
}
