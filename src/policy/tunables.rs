//! The controller's settings: the config's `[tuning]` table.

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tunables {
    /// How often the controller runs while there is something to control.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub tick: Duration,
    /// The silence that ends a burst.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub burst_quiet: Duration,
    /// The longest that a burst holds one packet back. TCP times out at 200 ms.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub max_hold: Duration,
    /// How much a lane keeps queued while there is a job to protect.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub queue_target: Duration,
    /// The queueing delay at which a lane drops.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub queue_limit: Duration,
    /// The share of the link that the yielding lanes leave unused, so that its queue drains.
    pub headroom: f64,
    /// What a second of idle link costs, in seconds of the job's time.
    pub idle_cost: f64,
    pub forecast: bool,
    pub ecn: bool,
    pub steer_windows: bool,
}

impl Default for Tunables {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(2),
            burst_quiet: Duration::from_millis(3),
            max_hold: Duration::from_millis(100),
            queue_target: Duration::from_micros(500),
            queue_limit: Duration::from_millis(100),
            headroom: 0.01,
            idle_cost: 0.3,
            forecast: true,
            ecn: true,
            steer_windows: true,
        }
    }
}

impl Tunables {
    /// An error gives the key and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let (us, ms) = (Duration::from_micros, Duration::from_millis);
        within("tick", self.tick, us(500)..=ms(20))?;
        within("burst_quiet", self.burst_quiet, us(200)..=ms(50))?;
        within("max_hold", self.max_hold, ms(1)..=ms(150))?;
        within("queue_target", self.queue_target, us(50)..=ms(10))?;
        within("queue_limit", self.queue_limit, ms(20)..=ms(500))?;
        within("headroom", self.headroom, 0.0..=0.5)?;
        within("idle_cost", self.idle_cost, 0.0..=10.0)
    }

    /// With some keys changed, and checked.
    pub fn with(self, changes: Map<String, Value>) -> Result<Self, String> {
        let changed = changes.into_iter().try_fold(self, |so_far, (key, value)| {
            let mut all = json!(so_far);
            all[&key] = value;
            serde_json::from_value(all).map_err(|error| format!("{key}: {error}"))
        })?;
        changed.check().map(|()| changed).map_err(|(_, problem)| problem)
    }
}

pub(super) fn within<T: PartialOrd + std::fmt::Debug>(
    key: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), (&'static str, String)> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err((key, format!("{key} is {value:?}, but must be from {least:?} to {most:?}")))
}

pub(super) mod duration {
    use std::time::Duration;

    use serde::{Deserializer, Serializer};

    use crate::policy::list::Scalar;

    pub fn serialize<S: Serializer>(value: &Duration, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&humantime::format_duration(*value))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        let visitor = Scalar::<humantime::Duration>::expecting("a duration such as \"2ms\"");
        input.deserialize_any(visitor).map(Into::into)
    }
}
