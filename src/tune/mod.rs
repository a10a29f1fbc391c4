//! Looks for better settings, in a model of a recording or in trials on a running node.

pub mod review;
mod space;

pub use space::Knob;
