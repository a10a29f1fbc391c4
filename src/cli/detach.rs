use anyhow::Result;

use super::{RunDirArg, tell};
use crate::host::privilege::{self, Capability};
use crate::host::{Change, Device, DeviceLock, Journal, Netlink, RunDir, bpffs};

#[derive(clap::Args)]
pub struct Args {
    /// Restore this device, even if the journal is lost [default: all that the journal lists]
    #[arg(long, value_name = "IF")]
    iface: Vec<String>,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let mut netlink = Netlink::open()?;
        self.iface.sort();
        self.iface.dedup();
        let named = self.iface.iter().map(|name| Device::named(&mut netlink, name));
        let devices = named.collect::<Result<Vec<_>>>()?;
        privilege::require("detach", &[Capability::NetAdmin, Capability::Bpf])?;
        if devices.is_empty() && !self.place.run_dir.exists() {
            tell("nothing to detach");
            return Ok(());
        }

        let _locks = devices.iter().map(DeviceLock::take).collect::<Result<Vec<_>>>()?;
        let run_dir = RunDir::claim(&self.place.run_dir)?;
        let mut journal = Journal::open(&run_dir, &mut netlink)?;
        if devices.is_empty() && journal.ifindexes().is_empty() {
            tell("nothing to detach");
        }
        // A later run, from another folder, may have adopted what this journal lists.
        let listed = Device::all(&mut netlink)?.into_iter();
        let listed = listed
            .filter(|device| devices.is_empty() && journal.ifindexes().contains(&device.index));
        let _more_locks =
            listed.map(|device| DeviceLock::take(&device)).collect::<Result<Vec<_>>>()?;

        // Undoing touches only what bears our marks, so these are safe to assume.
        for &Device { index: ifindex, .. } in &devices {
            if let Some(mount) = bpffs::system_mount() {
                journal.record(Change::Pins {
                    ifindex,
                    path: bpffs::device_folder(&mount, ifindex)?,
                })?;
            }
            journal.record(Change::Filters { ifindex })?;
            journal.record(Change::RootQdisc { ifindex })?;
        }
        let chosen =
            |index| devices.is_empty() || devices.iter().any(|device| device.index == index);
        journal.undo(&mut netlink, |change| change.ifindex().is_some_and(chosen))?;

        if journal.ifindexes().is_empty() {
            journal.undo(&mut netlink, |_| true)?;
            let _ = std::fs::remove_file(run_dir.socket());
        }
        Ok(())
    }
}
