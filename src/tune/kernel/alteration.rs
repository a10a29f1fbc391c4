//! A change of a kernel setting, as it is saved before it is made.
//!
//! It is undone only while the new value is still there. So one that never happened needs nothing,
//! and what someone else has set since then stays.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::host::{boot_id, netns_id};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alteration {
    pub setting: String,
    pub(super) place: Place,
    pub old: String,
    pub new: String,
    /// The ratio that was in force in place of these bytes. The kernel refuses zero bytes, so
    /// writing the ratio is the only way back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ratio: Option<(Place, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Alterations {
    boot_id: String,
    netns: u64,
    pub all: Vec<Alteration>,
}

impl Alteration {
    fn make(&self) -> Result<()> {
        self.place.write(&self.new)?;
        if let Some(other) = self.place.values()?.iter().find(|&value| *value != self.new) {
            self.put_back()?;
            bail!("the kernel set {} to {other}, not to {}", self.setting, self.new);
        }
        Ok(())
    }

    fn put_back(&self) -> Result<()> {
        match &self.ratio {
            // Only a ratio that changes clears the bytes, and it is zero now.
            Some((place, old)) if old == "0" => place.write("1").and_then(|()| place.write(old)),
            Some((place, old)) => place.write(old),
            None => self.place.write(&self.old),
        }
    }

    /// Returns a sentence on what was done.
    fn undo(&self) -> Result<Option<String>> {
        let (Self { setting, old, .. }, values) = (self, self.place.values()?);
        if values.contains(&self.new) {
            return self.put_back().map(|()| Some(format!("{setting} is {old} again")));
        }
        let foreign = values.into_iter().find(|value| value != old);
        Ok(foreign.map(|value| format!("{setting} stays {value}: something else has set it")))
    }

    /// For one that was made in the network namespace `netns`, which is not ours.
    fn give_up(&self, netns: u64) -> Result<Option<String>> {
        let Self { setting, old, .. } = self;
        match way_into(netns) {
            Some(path) => Err(anyhow!(
                "{setting} was changed in another network namespace: run this again under \
                 `nsenter --net={}`",
                path.display()
            )),
            None => {
                Ok(Some(format!("{setting} was {old}, in a network namespace with no process")))
            }
        }
    }
}

fn way_into(netns: u64) -> Option<PathBuf> {
    let mut all = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path().join("ns/net"));
    all.find(|path| fs::metadata(path).is_ok_and(|found| found.ino() == netns))
}

impl Alterations {
    pub fn here(all: Vec<Alteration>) -> Result<Self> {
        Ok(Self { boot_id: boot_id()?, netns: netns_id()?, all })
    }

    pub fn is_of_this_boot(&self) -> Result<bool> {
        Ok(self.boot_id == boot_id()?)
    }

    pub fn make(&self) -> Result<()> {
        self.all.iter().try_for_each(Alteration::make)
    }

    /// Goes on past one that cannot be undone, which stays for another try.
    pub fn undo(&mut self, tell: &dyn Fn(&str)) -> Result<()> {
        let (is_of_this_boot, netns) = (self.is_of_this_boot()?, self.netns);
        let is_elsewhere = is_of_this_boot && netns != netns_id()?;
        let mut first_error = None;
        self.all.retain(|one| {
            let undone = match &one.place {
                // A reboot has ended it, and its device's number may be another's by now.
                place if !is_of_this_boot && !place.is_sysctl() => Ok(None),
                place if is_elsewhere && place.is_per_namespace() => one.give_up(netns),
                _ => one.undo(),
            };
            let told = undone.map(|news| news.iter().for_each(|news| tell(news)));
            told.map_err(|error| first_error.get_or_insert(error)).is_err()
        });
        first_error.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_value_is_put_back_and_a_failure_stays_for_another_try() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let names = ["unreadable", "ours", "never_made", "theirs", "gone"];
        let alteration = |name: &str| Alteration {
            setting: name.into(),
            place: Place::File(path(name)),
            old: "1".into(),
            new: "2".into(),
            ratio: None,
        };
        fs::create_dir(path("unreadable")).unwrap();
        for (name, value) in [("ours", "2"), ("never_made", "1"), ("theirs", "3")] {
            fs::write(path(name), value).unwrap();
        }

        let mut alterations = Alterations::here(names.map(alteration).into()).unwrap();
        assert!(alterations.undo(&|_| {}).unwrap_err().to_string().contains("unreadable"));
        assert_eq!(alterations.all, [alteration("unreadable")]);
        let values = names.map(|name| fs::read_to_string(path(name)).unwrap_or_default());
        assert_eq!(values, ["", "1", "1", "3", ""]);
    }
}
