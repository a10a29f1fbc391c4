//! Counter files, and how network devices are stacked.

use std::fs;
use std::path::{Path, PathBuf};

/// The kernel's limit on devices above one another.
const MAX_NESTING: usize = 8;

/// All ones is what a card gives once it has left the bus.
pub fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok().filter(|&value| value != u64::MAX)
}

/// The folder `class/net`.
pub struct Net(PathBuf);

impl Net {
    pub fn under(sysfs: &Path) -> Self {
        Self(sysfs.join("class/net"))
    }

    pub fn file(&self, device: &str, name: &str) -> PathBuf {
        self.0.join(device).join(name)
    }

    /// The lowest devices beneath a bond or a VLAN, or else the device itself.
    pub fn carriers(&self, device: &str) -> Vec<String> {
        let mut level = vec![device.to_owned()];
        for _ in 0..MAX_NESTING {
            let mut below: Vec<String> = level.iter().flat_map(|one| self.step_down(one)).collect();
            below.sort();
            below.dedup();
            if below == level {
                break;
            }
            level = below;
        }
        level
    }

    fn step_down(&self, device: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(device)).into_iter().flatten().flatten();
        let lower: Vec<String> = entries
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_prefix("lower_")?.into()))
            .collect();
        if lower.is_empty() { vec![device.into()] } else { lower }
    }

    pub fn bond_of(&self, member: &str) -> Option<String> {
        let master = fs::read_link(self.file(member, "master")).ok()?;
        let master = master.file_name()?.to_str()?.to_owned();
        self.file(&master, "bonding").is_dir().then_some(master)
    }

    pub fn is_idle_member(&self, member: &str) -> bool {
        let reads = |name, value: &str| {
            fs::read_to_string(self.file(member, name)).is_ok_and(|text| text.trim() == value)
        };
        reads("bonding_slave/state", "backup") || reads("bonding_slave/mii_status", "down")
    }

    /// Such a device lists the physical port's counters, but they are not its own.
    pub fn is_virtual_function(&self, device: &str) -> bool {
        self.file(device, "device/physfn").exists()
    }
}
