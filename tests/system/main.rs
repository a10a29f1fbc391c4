//! The real binary in network namespaces. Needs root, and runs on every kernel that is tested:
//! where there is fq the shaper is `edt`, and elsewhere `htb`.

mod bad_input;
mod captures;
mod context;
mod devices;
#[path = "../packets/frame.rs"]
mod frame;
mod hints;
mod in_guest;
mod integrations;
mod life;
mod links_in_guest;
mod live_rules;
mod neighbours;
mod operator;
mod profile;
mod rdma_in_guest;
mod record;
mod rig;
#[path = "../packets/table.rs"]
mod table;
mod this_machine;
mod topology;
mod traffic;
mod tune_apply;
mod tune_in_guest;
mod tune_live;
mod tune_rig;
#[path = "../packets/wire.rs"]
mod wire;
#[path = "../workloads/mod.rs"]
mod workloads;
