//! The switch that stops all delaying, marking and rewriting. It is pinned, so it works with no daemon.

use std::mem::offset_of;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use libbpf_rs::MapHandle;

use super::intf::off_switch;
use super::mapped::MappedArray;
use crate::control::Time;

pub(super) const PIN: &str = "off-switch";

pub struct OffSwitch(pub(super) MappedArray<off_switch>);

impl OffSwitch {
    /// `folder` holds a device's pins. `None`: no programs have been loaded for it.
    pub fn pinned_in(folder: &Path) -> Result<Option<Self>> {
        let pin = folder.join(PIN);
        let open = || {
            let map = pin.try_exists()?.then(|| MapHandle::from_pinned_path(&pin)).transpose()?;
            map.map(|map| MappedArray::new(&map).map(Self)).transpose()
        };
        open().with_context(|| format!("cannot open {}", pin.display()))
    }

    pub fn set_paused(&self, paused: bool) {
        self.paused().store(paused.into(), Relaxed);
    }

    /// A pause that ends by itself.
    pub fn rest_until(&self, end: Time) {
        self.rest().store(end.nanos(), Relaxed);
    }

    pub fn is_off(&self, now: Time) -> bool {
        self.paused().load(Relaxed) != 0 || now.nanos() < self.rest().load(Relaxed)
    }

    fn paused(&self) -> &AtomicU64 {
        self.0.atomic_u64(0, offset_of!(off_switch, paused))
    }

    fn rest(&self) -> &AtomicU64 {
        self.0.atomic_u64(0, offset_of!(off_switch, rests_until_ns))
    }
}
