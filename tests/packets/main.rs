//! Tables of packets through the real programs, on a clock that the test moves. Needs root.

mod classify;
mod context;
mod frame;
mod openings;
mod rig;
mod scale;
mod shape;
mod slices;
mod table;
mod windows;
mod wire;
