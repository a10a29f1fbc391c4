//! Kernel settings that the operator may have tried or applied, and how each is put back.

mod allowed;
mod alteration;
mod place;

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::stat::{major, minor};
use procfs::{Current, Meminfo};

use crate::failure::Kind;
use allowed::Home;
pub use allowed::{ALLOWED, Allowed};
pub use alteration::{Alteration, Alterations};
use place::Place;

/// The kernel rounds read-ahead down to pages, and the largest are this size.
const READ_AHEAD_STEP_KB: u64 = 64;

/// What the network's settings must know of the daemon. The default is that none runs.
#[derive(Default)]
pub struct Shaped {
    pub ifindexes: Vec<u32>,
    pub is_in_another_namespace: bool,
}

/// An allowed setting that this host has.
pub struct Setting {
    pub name: String,
    pub allowed: &'static Allowed,
    places: Vec<Place>,
}

impl Allowed {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALLOWED.iter().find(|allowed| match name.split_once(':') {
            Some((before, _)) => allowed.home == Home::ReadAhead && allowed.name == before,
            None => allowed.name == name,
        })
    }

    /// Unwritten data may take half of the memory at most.
    pub fn safe_range(&self) -> RangeInclusive<u64> {
        let memory = || Meminfo::current().map_or(u64::MAX, |memory| memory.mem_total);
        let most =
            if matches!(self.home, Home::DirtyBytes { .. }) { memory() / 2 } else { u64::MAX };
        *self.range.start()..=most.min(*self.range.end())
    }

    pub fn number(&self, text: &str) -> Result<u64> {
        let (name, range) = (self.name, self.safe_range());
        let number =
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (least, most) = range.into_inner();
                Kind::Usage.error(format!(
                    "{name} must be a whole number from {least} to {most}, not {text:?}"
                ))
            })?;
        if self.home == Home::ReadAhead && number % READ_AHEAD_STEP_KB != 0 {
            let problem =
                format!("{name} must be a multiple of {READ_AHEAD_STEP_KB}, not {number}");
            return Err(Kind::Usage.error(problem));
        }
        Ok(number)
    }

    /// A whole value, as a file gives it, in the form that the kernel shows.
    pub fn checked(&self, value: &str) -> Result<String> {
        if self.home != Home::TcpBuffer {
            return Ok(self.number(value)?.to_string());
        }
        let fields: Vec<_> = value.split_whitespace().collect();
        if let [least, usual, most] = fields[..]
            && let (Ok(least), Ok(usual), most) = (least.parse(), usual.parse(), self.number(most)?)
            && [1, least, usual, most].is_sorted()
        {
            return Ok(format!("{least} {usual} {most}"));
        }
        Err(Kind::Usage.error(format!("{} must be three rising numbers, not {value:?}", self.name)))
    }

    /// The ratio that it sets to zero, and that sets it to zero.
    pub fn twin(&self) -> Option<&'static str> {
        if let Home::DirtyBytes { ratio } = self.home { Some(ratio) } else { None }
    }
}

impl Setting {
    pub fn find(name: &str, shaped: &Shaped) -> Result<Self> {
        let allowed = Allowed::named(name).ok_or_else(|| {
            Kind::Usage
                .error(format!("{name:?} is not among the settings of `viplane tune --list`"))
        })?;
        let after = |separator| name.split_once(separator).map_or("", |(_, after)| after);
        let (places, if_missing) = match allowed.home {
            Home::Sysctl | Home::TcpBuffer | Home::DirtyBytes { .. } => {
                (vec![Place::sysctl(name)], "this kernel lacks it")
            }
            Home::Fq { option } => (
                shaped.ifindexes.iter().map(|&ifindex| Place::Fq { ifindex, option }).collect(),
                "it needs a running viplane that shapes with edt, on an fq of its own",
            ),
            Home::ReadAhead => (
                read_ahead_files(Path::new(after(':')))?.map(Place::File).into(),
                "neither a block device nor NFS is behind that path: name the device",
            ),
            Home::Scheduler => (
                vec![Place::File(Path::new("/sys/kernel/debug/sched").join(after('.')))],
                "this kernel lacks it, or debugfs is not mounted on /sys/kernel/debug",
            ),
        };
        let unavailable = |why| Err(Kind::Unavailable.error(format!("cannot set {name}: {why}")));
        if shaped.is_in_another_namespace && places.iter().any(Place::is_per_namespace) {
            return unavailable("each network namespace has its own, and viplane runs in another");
        }
        let mut present = Vec::new();
        for place in places {
            if !place.values()?.is_empty() {
                present.push(place);
            }
        }
        if present.is_empty() {
            return unavailable(if_missing);
        }
        Ok(Self { name: name.into(), allowed, places: present })
    }

    pub fn value(&self) -> Result<String> {
        value_at(&self.places[0], &self.name)
    }

    /// The whole value that has `number` as the setting.
    pub fn value_with(&self, number: u64) -> Result<String> {
        let value = self.value()?;
        let kept = value.rsplit_once(' ').map_or("", |(kept, _)| kept);
        self.allowed.checked(format!("{kept} {number}").trim())
    }

    /// Fails unless it can be written. While the files are open, a tuner of another run directory
    /// is refused: it would take a value on trial for the one to put back.
    pub fn reserve(&self) -> Result<Vec<File>> {
        let mut reserved = Vec::new();
        for place in &self.places {
            let Place::File(path) = place else { continue };
            let file = place::open_to_write(path)?;
            if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
                bail!("{} is named twice, or another `viplane tune` is changing it", self.name);
            }
            reserved.push(file);
        }
        Ok(reserved)
    }

    /// What giving it this value takes. Nothing is changed yet.
    pub fn alterations(&self, new: &str) -> Result<Vec<Alteration>> {
        let (new, mut all) = (self.allowed.checked(new)?, Vec::new());
        for place in &self.places {
            let old = value_at(place, &self.name)?;
            let ratio = self.allowed.twin().filter(|_| old == "0").map(Place::sysctl);
            let ratio =
                ratio.map(|at| value_at(&at, &self.name).map(|old| (at, old))).transpose()?;
            let (setting, place) = (self.name.clone(), place.clone());
            all.extend((old != new).then(|| Alteration {
                setting,
                place,
                old,
                new: new.clone(),
                ratio,
            }));
        }
        Ok(all)
    }
}

fn value_at(place: &Place, name: &str) -> Result<String> {
    place.values()?.into_iter().next().with_context(|| format!("{name} is gone"))
}

/// The first is for a disk or NFS, and the second for a partition, which shares its disk's.
fn read_ahead_files(path: &Path) -> Result<[PathBuf; 2]> {
    if !path.is_absolute() {
        return Err(
            Kind::Usage.error("read_ahead_kb needs a whole path, as in read_ahead_kb:/data")
        );
    }
    let found = fs::metadata(path)
        .map_err(|error| Kind::Usage.error(format!("cannot read {}: {error}", path.display())))?;
    let device = if found.file_type().is_block_device() { found.rdev() } else { found.dev() };
    let number = format!("{}:{}", major(device), minor(device));
    Ok([format!("/sys/class/bdi/{number}"), format!("/sys/dev/block/{number}/../bdi")]
        .map(|folder| Path::new(&folder).join("read_ahead_kb")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_tried_unasked_is_within_the_range() {
        for allowed in ALLOWED {
            assert!(allowed.tries.iter().all(|one| allowed.range.contains(one)), "{allowed:?}");
        }
    }

    #[test]
    fn values_are_checked_and_take_the_kernels_form() {
        let checked = |name, value| Allowed::named(name).unwrap().checked(value);
        let wmem = "net.ipv4.tcp_wmem";
        assert_eq!(checked(wmem, "4096\t16384  08388608").unwrap(), "4096 16384 8388608");
        for (name, value, expected) in [
            (wmem, "8388608", "three rising numbers"),
            (wmem, "4096 9999999 8388608", "three rising numbers"),
            (wmem, "0 4096 8388608", "three rising numbers"),
            (wmem, "4096 4096 4096", "from 1048576 to 268435456"),
            ("vm.dirty_bytes", "0", "from 268435456 to"),
            ("fq.quantum", "64k", "a whole number"),
            ("read_ahead_kb:/data", "130", "a multiple of 64"),
        ] {
            let error = checked(name, value).unwrap_err().to_string();
            assert!(error.contains(expected), "{name} = {value}: {error}");
        }
        assert!(Allowed::named("vm.dirty_bytes:/data").is_none());
    }
}
