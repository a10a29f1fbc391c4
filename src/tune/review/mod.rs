//! What a search found, for a person to review before anything changes.

mod folder;
mod page;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Knob;
use crate::policy::Tunables;
use crate::report::{plain, write_table};
use crate::trial::Estimate;
pub use folder::{CONFIG_FILE, Folder, JSON_FILE, PAGE_FILE, SYSCTL_FILE};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub v: u32,
    pub method: Method,
    /// What was minimised, as a sentence.
    pub objective: String,
    /// Of all the changes together, as a share: 0.05 is 5% better. `None`: within the noise.
    pub gain: Option<Estimate>,
    pub findings: Vec<Finding>,
    /// `None` after live trials.
    #[serde(default)]
    pub model_error: Option<ModelError>,
    /// What else a reader must know, a sentence each.
    pub notes: Vec<String>,
    /// For the page alone.
    #[serde(skip)]
    pub plots: Vec<Plot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Model,
    Live,
}

/// On the held-out passages, as shares.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelError {
    /// These two are the mean of each passage's error.
    pub burst_time: f64,
    pub bulk_rate: f64,
    /// The error of the mean over all passages.
    pub objective: f64,
}

/// One setting that was looked at.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub scope: Scope,
    pub setting: String,
    /// Values are written as their file takes them. Where nodes differ, this lists them all.
    pub old: String,
    /// `None`: it is left alone.
    pub new: Option<String>,
    /// Of this change alone, as a share. `None`: it was not measured.
    pub gain: Option<Estimate>,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A key of the config's `[tuning]` table.
    Tuning,
    /// A name under /proc/sys.
    Sysctl,
    /// A kernel setting that neither file can hold.
    Other,
}

#[derive(Clone, Debug)]
pub struct Plot {
    pub title: String,
    /// What each axis shows.
    pub across: &'static str,
    pub up: &'static str,
    /// Up to four, each with its name.
    pub series: Vec<(String, Mark, Points)>,
}

type Points = Vec<(f64, f64)>;

pub use crate::report::page::chart::Mark;

impl Finding {
    pub fn of_knob(
        knob: Knob,
        old: &Tunables,
        new: Option<&Tunables>,
        gain: Option<Estimate>,
        evidence: String,
    ) -> Self {
        Self {
            scope: Scope::Tuning,
            setting: knob.key().into(),
            old: knob.value(old),
            new: new.map(|new| knob.value(new)),
            gain,
            evidence,
        }
    }

    /// The setting, its old value, its new one and the gain.
    fn cells(&self) -> [String; 4] {
        let shown = |value: &str| plain(value).replace('"', "");
        [
            plain(&self.setting),
            shown(&self.old),
            self.new.as_deref().map_or("-".into(), shown),
            self.gain.map_or("-".into(), percent),
        ]
    }
}

pub fn percent(Estimate { mean, low, high }: Estimate) -> String {
    format!("{:.1}% ({:.1} to {:.1})", mean * 100.0, low * 100.0, high * 100.0)
}

impl Review {
    pub fn new(method: Method, objective: String) -> Self {
        let (gain, findings, model_error, notes, plots) = Default::default();
        Self { v: VERSION, method, objective, gain, findings, model_error, notes, plots }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.new.is_some())
    }

    fn verdict(&self) -> String {
        match (self.gain, self.method) {
            (Some(gain), Method::Model) => format!("Gain in the model: {}.", percent(gain)),
            (Some(gain), Method::Live) => format!("Gain in the trials: {}.", percent(gain)),
            (None, Method::Model) => "Gain: none that can be told from noise.".into(),
            (None, Method::Live) => "Gain: none was confirmed within the limits.".into(),
        }
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.objective)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", plain(note)))?;
        if self.changes().next().is_some() {
            let titles = ["setting", "old", "new", "gain (95% interval)"];
            write_table(f, titles, self.changes().map(Finding::cells))?;
        }
        writeln!(f, "{}", self.verdict())
    }
}
