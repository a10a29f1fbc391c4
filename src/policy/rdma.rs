//! The config's `[rdma]` table.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::list::{OneOrMore, one_or_more};
use super::tunables::{duration, within};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RdmaSettings {
    /// Whether RDMA's bytes are vip load on the device that shares their port.
    pub protect: bool,
    /// The Ethernet priorities, from 0 to 7, whose RDMA bytes count. Without any, all do.
    #[serde(deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore<u8>")]
    pub priority: Vec<u8>,
    /// The time between readings while protecting.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub interval: Duration,
}

impl Default for RdmaSettings {
    fn default() -> Self {
        Self { protect: false, priority: Vec::new(), interval: Duration::from_millis(10) }
    }
}

impl RdmaSettings {
    /// An error gives the key and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        self.priority.iter().try_for_each(|&priority| within("priority", priority, 0..=7))?;
        within("interval", self.interval, Duration::from_millis(1)..=Duration::from_secs(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RdmaSettings, toml::de::Error> {
        toml::from_str(text)
    }

    #[test]
    fn protection_is_opt_in_and_a_priority_is_one_or_a_list() {
        let interval = Duration::from_millis(10);
        assert_eq!(parse("").unwrap(), RdmaSettings { protect: false, priority: vec![], interval });
        assert_eq!(parse("priority = 3").unwrap().priority, [3]);
        assert_eq!(parse("priority = [0, 7]").unwrap().priority, [0, 7]);
        let schema = schemars::schema_for!(RdmaSettings).to_value();
        assert_eq!(schema["properties"]["interval"]["default"], "10ms");
    }

    #[test]
    fn bad_values_are_refused_by_their_key() {
        for text in ["priority = []", "priority = -1", "interval = 10", "protects = true"] {
            assert!(parse(text).is_err(), "{text}");
        }
        let key = |text| parse(text).unwrap().check().map_err(|(key, _)| key);
        assert_eq!(key("priority = [3, 8]"), Err("priority"));
        assert_eq!(key("interval = '999us'"), Err("interval"));
        assert_eq!(key("interval = '1001ms'"), Err("interval"));
        assert_eq!(["interval = '1ms'", "interval = '1s'"].map(key), [Ok(()), Ok(())]);
    }
}
