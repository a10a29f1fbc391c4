//! Which devices the operator's names and patterns stand for, as devices come and go.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use wildmatch::WildMatch;

use super::{Device, Netlink};

pub struct Selection {
    names: Vec<String>,
    /// Those that matched while they were up, and so stay chosen under a new name. udev renames a
    /// new device while it is down, and its first name means nothing.
    chosen: BTreeSet<u32>,
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

impl Selection {
    /// With no names, the default route's device. A name that is no pattern must exist now.
    pub fn new(netlink: &mut Netlink, names: &[String]) -> Result<Self> {
        let mut names = names.to_vec();
        if names.is_empty() {
            names.push(Device::of_default_route(netlink)?.name);
        }
        for name in names.iter().filter(|name| !is_pattern(name)) {
            Device::named(netlink, name)?;
        }
        Ok(Self { names, chosen: BTreeSet::new() })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The devices to manage, in the order of their numbers.
    pub fn carriers(&mut self, all: &[Device]) -> Vec<Device> {
        let is_named = |device: &Device| {
            let fits =
                |name: &String| !device.is_loopback && WildMatch::new(name).matches(&device.name);
            self.names.iter().any(|name| *name == device.name || fits(name))
        };
        let named: Vec<&Device> = all
            .iter()
            .filter(|device| self.chosen.contains(&device.index) || is_named(device))
            .collect();
        let stays = |device: &&&Device| device.is_up || self.chosen.contains(&device.index);
        self.chosen = named.iter().filter(stays).map(|device| device.index).collect();

        let lowest = named.iter().flat_map(|device| device.carriers(all));
        lowest
            .map(|device| (device.index, device))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}
