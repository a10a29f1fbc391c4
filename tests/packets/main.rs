//! Tables of packets through the real programs, on a clock that the test moves. Needs root.

mod classify;
mod frame;
mod rig;
mod shape;
mod windows;
