//! JSON Schemas, made from the types that are read and written.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

use super::{Envelope, FlowList, Status};
use crate::policy::Config;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Subject {
    /// The config file and its drop-ins
    Config,
    /// A line of what `run` and `events` print
    Events,
    /// What `status --json` prints
    Status,
    /// What `flows --json` and `explain --json` print
    Flows,
    /// What `profile --json` prints
    Profile,
}

fn of_output<T: JsonSchema>() -> Schema {
    SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<T>()
}

impl Subject {
    pub fn schema(self) -> Schema {
        match self {
            Self::Config => Config::schema(),
            Self::Events => of_output::<Envelope<'_>>(),
            Self::Status => of_output::<Status>(),
            Self::Flows => of_output::<FlowList>(),
            Self::Profile => of_output::<crate::profile::summary::Summary>(),
        }
    }
}

pub fn event_types() -> Vec<String> {
    let schema = of_output::<super::Event>().to_value();
    let kinds = schema["oneOf"].as_array().into_iter().flatten();
    kinds.filter_map(|kind| kind["properties"]["type"]["const"].as_str().map(Into::into)).collect()
}
