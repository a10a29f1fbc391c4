//! `viplane record`'s file: JSON lines of counts and times, with nothing of any packet or flow.

mod counters;
mod host;
mod line;
mod reader;
mod recorder;

pub use host::HostLine;
pub use line::{BurstLine, Envelope, LaneLine, Line, SettingsLine, TrafficLine, VERSION, WayLine};
pub use reader::{Recording, Spell};
pub use recorder::{Ending, Recorder};
