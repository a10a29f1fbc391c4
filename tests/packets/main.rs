//! Tables of packets through the real programs, on a clock that the test moves. Needs root.

mod batches;
mod classify;
mod context;
mod frame;
mod openings;
mod rig;
mod routine;
mod scale;
mod shape;
mod slices;
mod table;
mod verifier;
mod windows;
mod wire;
