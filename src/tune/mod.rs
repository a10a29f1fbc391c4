//! Looks for better settings, in a model of a recording or in trials on a running node.

pub mod apply;
mod custody;
mod kernel;
pub mod live;
pub mod model;
pub mod recording;
pub mod review;
mod space;

pub use custody::Custody;
pub use space::Knob;
