//! Reads a result's folder. The files count as they are, so a reviewer may strike out a line.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::record::content;
use crate::failure::Kind;
use crate::policy::Config;
use crate::tune::kernel::Allowed;
use crate::tune::review::{CONFIG_FILE, JSON_FILE, Review, SYSCTL_FILE, Scope, VERSION};

#[derive(Default)]
pub struct Proposal {
    drop_in: String,
    pub tuning: Map<String, Value>,
    sysctl_file: String,
    /// Values by name, the sysctls and the others alike.
    pub kernel: BTreeMap<String, String>,
}

impl Proposal {
    pub fn read(folder: &Path) -> Result<Self> {
        let [drop_in, sysctl_file, report] =
            [CONFIG_FILE, SYSCTL_FILE, JSON_FILE].map(|name| folder.join(name));
        if !drop_in.exists() && !sysctl_file.exists() {
            return Err(Kind::Usage.error(format!(
                "{} holds no result of `viplane tune`: it lacks {CONFIG_FILE} and {SYSCTL_FILE}",
                folder.display()
            )));
        }
        let text = |path: &Path| {
            Ok::<_, anyhow::Error>(
                content(path)?.unwrap_or_default().trim_start_matches('\u{feff}').to_owned(),
            )
        };
        let bad = |place: &dyn std::fmt::Display, error: anyhow::Error| {
            Kind::Config.error(format!("{place}: {error:#}"))
        };
        let mut proposal =
            Self { drop_in: text(&drop_in)?, sysctl_file: text(&sysctl_file)?, ..Self::default() };

        Config::parse(&drop_in, &proposal.drop_in).map_err(|error| Kind::Config.error(error))?;
        proposal.tuning =
            only_tuning(&proposal.drop_in).map_err(|error| bad(&drop_in.display(), error))?;
        for (number, line) in (1..).zip(proposal.sysctl_file.lines()) {
            let place = format!("{}:{number}", sysctl_file.display());
            proposal.kernel.extend(sysctl(line).map_err(|error| bad(&place, error))?);
        }
        if report.exists() {
            proposal
                .kernel
                .extend(others(&text(&report)?).map_err(|error| bad(&report.display(), error))?);
        }
        Ok(proposal)
    }

    pub fn has_sysctls(&self) -> bool {
        self.sysctl_file.lines().any(|line| assignment(line).is_some())
    }

    /// A result was measured on top of what was in force, so the old file's other keys stay.
    pub fn drop_in_over(&self, old: Option<&str>) -> Result<String> {
        let mut merged: toml::Table = old.unwrap_or_default().parse()?;
        let mut tuning: Map<_, _> =
            merged.remove("tuning").map(toml::Value::try_into).transpose()?.unwrap_or_default();
        tuning.extend(self.tuning.clone());
        if merged.is_empty() && tuning == self.tuning {
            return Ok(self.drop_in.clone());
        }
        merged.insert("tuning".into(), toml::Value::try_from(tuning)?);
        Ok(format!("# From `viplane tune`, over the values that were here before.\n{merged}"))
    }

    /// The same for sysctls. The old lines come first, since a later one wins.
    pub fn sysctl_file_over(&self, old: Option<&str>) -> String {
        let stays = |line: &&str| {
            assignment(line).is_some_and(|(name, _)| !self.kernel.contains_key(&name))
        };
        let kept = old.unwrap_or_default().lines().filter(stays);
        kept.chain(self.sysctl_file.lines()).flat_map(|line| [line, "\n"]).collect()
    }
}

fn only_tuning(drop_in: &str) -> Result<Map<String, Value>> {
    let mut table: toml::Table = drop_in.parse()?;
    let tuning = table.remove("tuning").map(toml::Value::try_into).transpose()?;
    ensure!(table.is_empty(), "--apply takes only the [tuning] table");
    Ok(tuning.unwrap_or_default())
}

fn is_comment(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with(['#', ';'])
}

/// A line of sysctl.d. A name may have slashes for dots, and a dash that says to ignore a failure.
pub fn assignment(line: &str) -> Option<(String, &str)> {
    let (name, value) = line.split_once('=').filter(|_| !is_comment(line))?;
    Some((name.trim().trim_start_matches('-').replace('/', "."), value.trim()))
}

fn sysctl(line: &str) -> Result<Option<(String, String)>> {
    if is_comment(line) {
        return Ok(None);
    }
    let (name, value) = assignment(line).context("this is not NAME = VALUE")?;
    let allowed = Allowed::named(&name)
        .filter(|allowed| allowed.is_sysctl())
        .with_context(|| format!("{name:?} is not among the sysctls of `viplane tune --list`"))?;
    // The kernel would take it for octal at the next boot.
    let is_padded = |number: &str| number.len() > 1 && number.starts_with(['0', '+']);
    ensure!(!value.split_whitespace().any(is_padded), "write {value:?} in plain decimal numbers");
    Ok(Some((name, allowed.checked(value)?)))
}

/// The settings that only the report can hold.
fn others(report: &str) -> Result<Vec<(String, String)>> {
    let report: Value = serde_json::from_str(report)?;
    ensure!(
        report["v"] == VERSION,
        "it has version {}, and this viplane reads {VERSION}",
        report["v"]
    );
    let findings = serde_json::from_value::<Review>(report)?.findings.into_iter();
    let others = findings.filter(|finding| finding.scope == Scope::Other);
    Ok(others.filter_map(|finding| Some((finding.setting, finding.new?))).collect())
}
