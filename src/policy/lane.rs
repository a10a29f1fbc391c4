use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Vip,
    Standard,
    Bulk,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Vip, Self::Standard, Self::Bulk];
    /// The lanes that make way for vip.
    pub const YIELDING: [Self; 2] = [Self::Standard, Self::Bulk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Vip => "vip",
            Self::Standard => "standard",
            Self::Bulk => "bulk",
        }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Lane {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|lane| text.eq_ignore_ascii_case(lane.name()))
            .ok_or_else(|| format!("{text:?} is not a lane: use vip, standard or bulk"))
    }
}

super::deserialize_from_str!(Lane, "a lane: vip, standard or bulk", with no schema);

/// It is read in any case, and written in lower case.
impl JsonSchema for Lane {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Lane".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        if generator.contract().is_serialize() {
            return schemars::json_schema!({ "enum": Self::ALL });
        }
        let any_case = |lane: Self| {
            lane.name()
                .chars()
                .map(|c| format!("[{c}{}]", c.to_ascii_uppercase()))
                .collect::<String>()
        };
        schemars::json_schema!({ "type": "string", "pattern": format!("^({})$", Self::ALL.map(any_case).join("|")) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Egress, Self::Ingress];

    pub fn name(self) -> &'static str {
        match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PerLane<T> {
    pub vip: T,
    pub standard: T,
    pub bulk: T,
}

impl<T> PerLane<T> {
    pub fn from_fn(mut value: impl FnMut(Lane) -> T) -> Self {
        Self { vip: value(Lane::Vip), standard: value(Lane::Standard), bulk: value(Lane::Bulk) }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        [&self.vip, &self.standard, &self.bulk].into_iter()
    }
}

impl<T> Index<Lane> for PerLane<T> {
    type Output = T;

    fn index(&self, lane: Lane) -> &T {
        match lane {
            Lane::Vip => &self.vip,
            Lane::Standard => &self.standard,
            Lane::Bulk => &self.bulk,
        }
    }
}

impl<T> IndexMut<Lane> for PerLane<T> {
    fn index_mut(&mut self, lane: Lane) -> &mut T {
        match lane {
            Lane::Vip => &mut self.vip,
            Lane::Standard => &mut self.standard,
            Lane::Bulk => &mut self.bulk,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PerDirection<T> {
    pub egress: T,
    pub ingress: T,
}

impl<T> PerDirection<T> {
    pub fn from_fn(mut value: impl FnMut(Direction) -> T) -> Self {
        Self { egress: value(Direction::Egress), ingress: value(Direction::Ingress) }
    }
}

impl<T> Index<Direction> for PerDirection<T> {
    type Output = T;

    fn index(&self, direction: Direction) -> &T {
        match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        }
    }
}

impl<T> IndexMut<Direction> for PerDirection<T> {
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        match direction {
            Direction::Egress => &mut self.egress,
            Direction::Ingress => &mut self.ingress,
        }
    }
}
