//! The real binary in network namespaces. Needs root, and runs on every kernel that is tested:
//! where there is fq the shaper is `edt`, and elsewhere `htb`.

mod bad_input;
mod life;
mod rig;
mod this_machine;
mod traffic;
#[path = "../workloads/mod.rs"]
mod workloads;
