//! What the operator wants: lanes, rates, rules and settings. No kernel calls.

mod config;
mod config_error;
mod lane;
mod limits;
mod list;
mod mode;
mod rate;
mod rule;
mod rule_table;
mod tunables;

pub use config::Config;
pub use config_error::ConfigError;
pub use lane::{Direction, Lane, PerDirection, PerLane};
pub use limits::{LaneLimits, LaneSettings, Lanes};
pub use mode::{ShaperChoice, XdpChoice};
pub use rate::{Rate, RateSpec};
pub use rule::{Protocol, Rule};
pub use rule_table::{MAX_RULE_ENTRIES, MAX_SCOPE_DEPTH, PortPrefix, RuleTable};
pub use tunables::Tunables;

/// Implements `Deserialize` by parsing a string, so that flags and config read alike.
macro_rules! deserialize_from_str {
    ($type:ty, $expecting:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::policy::list::Scalar::expecting($expecting))
            }
        }
    };
}
use deserialize_from_str;
