//! What the operator wants: lanes, rates, rules and settings. No kernel calls.

mod classifier;
mod config;
mod config_error;
mod config_files;
mod context;
mod editions;
mod lane;
mod limits;
pub(crate) mod list;
mod live_rules;
mod mode;
mod name_automaton;
mod operation;
mod owner;
mod rate;
mod rdma;
mod rule;
mod rule_table;
mod signature;
mod stack_table;
mod tags;
mod topology;
mod tunables;

pub use classifier::{Classifier, MAX_TRUSTED_PEERS, Placement, Trust};
pub use config::Config;
pub use config_error::ConfigError;
pub use context::{Hint, JobScope, JobScopes, MAX_JOBS, Phase, Policy, Span, Weight};
pub use editions::Editions;
pub use lane::{Direction, Lane, PerDirection, PerLane};
pub use limits::{LaneLimits, LaneSettings, Lanes};
pub use live_rules::LiveRules;
pub use mode::{ShaperChoice, XdpChoice};
pub use name_automaton::{MAX_NAME_STATES, NAME_SYMBOLS};
pub use operation::{Access, Group, HistorySettings, MetricsAddress, Size};
pub use owner::{Owner, User};
pub use rate::{Rate, RateSpec};
pub use rdma::RdmaSettings;
pub use rule::{Peer, Protocol, Rule, Subject};
pub use rule_table::{
    MAX_RULE_ENTRIES, MAX_SCOPE_DEPTH, MAX_SELECTORS, PortPrefix, RuleTable, mapped,
};
pub use signature::{OPENING_BYTES, Signature};
pub use stack_table::{
    MAX_SIGNATURES, MAX_STACK_PORTS, MAX_STACKS, Opening, Stack, StackId, StackTable,
};
pub use tags::Dscp;
pub use topology::{
    Addresses, Identity, MAX_TIER_PEERS, MAX_TIERS, MAX_UPLINKS, Node, Routes, Spot, Switch, Tiers,
    Topology, fold_hostlist,
};
pub use tunables::Tunables;

/// A hash that is the same in every build.
fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Implements `Deserialize` by parsing a string, so that flags and config read alike.
macro_rules! deserialize_from_str {
    ($type:ty, $expecting:literal) => {
        $crate::policy::deserialize_from_str!($type, $expecting, with no schema);

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": ["string", "integer"], "description": $expecting })
            }
        }
    };
    ($type:ty, $expecting:literal, with no schema) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::policy::list::Scalar::expecting($expecting))
            }
        }
    };
}
pub(crate) use deserialize_from_str;

/// For values that are also written back, as the text that they are parsed from.
macro_rules! serde_as_text {
    ($type:ty, $expecting:literal) => {
        $crate::policy::deserialize_from_str!($type, $expecting);

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    };
}
pub(crate) use serde_as_text;
