//! What viplane needs of a host, and what would get in its way. It changes nothing.

mod devices;
mod kernel;

use std::fmt;

use serde::Serialize;

use crate::datapath::Features;
use crate::report::plain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// viplane runs, but does less or costs more.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// The device, port or program that it is about.
    pub subject: Option<String>,
    pub level: Level,
    pub found: String,
    pub remedy: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct Program {
    pub name: String,
    pub verified_instructions: u32,
    pub jit_bytes: u32,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    v: u32,
    /// The worst of the checks'.
    pub level: Level,
    pub checks: Vec<Check>,
    pub programs: Vec<Program>,
}

impl Check {
    fn fine(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, subject: None, level: Level::Ok, found: found.into(), remedy: None }
    }

    fn problem(
        name: &'static str,
        level: Level,
        found: impl Into<String>,
        remedy: &'static str,
    ) -> Self {
        Self { level, remedy: Some(remedy), ..Self::fine(name, found) }
    }

    fn about(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }
}

impl Diagnosis {
    /// Of these devices, or else the default route's.
    pub fn make(ifaces: &[String]) -> anyhow::Result<Self> {
        let features = Features::probe(&[]);
        let (mut checks, programs) = kernel::checks(features)?;
        checks.extend(devices::checks(ifaces, features)?);
        let level = checks.iter().map(|check| check.level).max().unwrap_or(Level::Ok);
        Ok(Self { v: 1, level, checks, programs })
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, subject, level, found, remedy } in &self.checks {
            let level = ["ok", "WARN", "FAIL"][*level as usize];
            let subject =
                subject.as_deref().map(|subject| format!("{subject}: ")).unwrap_or_default();
            writeln!(f, "{level:6}{name:14}{}", plain(&(subject + found)))?;
            remedy.iter().try_for_each(|remedy| writeln!(f, "{:20}remedy: {remedy}", ""))?;
        }
        Ok(())
    }
}
