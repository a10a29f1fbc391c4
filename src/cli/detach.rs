use anyhow::Result;

use super::{RunDirArg, tell};
use crate::datapath::neighbours;
use crate::host::privilege::{self, Capability};
use crate::host::{Change, Device, DeviceLock, Journal, Netlink, RunDir, Selection, bpffs, files};
use crate::tune::Custody;
use crate::tune::apply::recover;

#[derive(clap::Args)]
pub struct Args {
    /// Restore this device, even if the journal is lost [default: all that the journal lists]
    #[arg(long, value_name = "IF")]
    iface: Vec<String>,
    #[command(flatten)]
    place: RunDirArg,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut netlink = Netlink::open()?;
        let all = Device::all(&mut netlink)?;
        let mut devices = Vec::new();
        if !self.iface.is_empty() {
            devices = Selection::new(&mut netlink, &self.iface)?.carriers(&all);
            // Older releases shaped a bond itself, and not its members.
            let is_new = |upper: &&Device| devices.iter().all(|lower| lower.index != upper.index);
            let uppers: Vec<_> = all
                .iter()
                .filter(|upper| self.iface.contains(&upper.name))
                .filter(is_new)
                .cloned()
                .collect();
            devices.extend(uppers);
        }
        privilege::require("detach", &[Capability::NetAdmin, Capability::Bpf])?;
        if self.iface.is_empty() && !self.place.run_dir.exists() {
            tell("nothing to detach");
            return Ok(());
        }

        let was_tuned = Custody::has_journal(&self.place.run_dir);
        // Its failure must not keep the devices from being restored.
        let recovered = recover(&self.place.run_dir, None, &|news| tell(news));

        let _locks = devices.iter().map(DeviceLock::take).collect::<Result<Vec<_>>>()?;
        let run_dir = RunDir::claim(&self.place.run_dir)?;
        let mut journal = Journal::open(&run_dir, &mut netlink)?;
        if self.iface.is_empty() && journal.ifindexes().is_empty() && !was_tuned {
            tell("nothing to detach");
        }
        // A later run, from another folder, may have adopted what this journal lists.
        let listed = all.into_iter();
        let listed = listed
            .filter(|device| self.iface.is_empty() && journal.ifindexes().contains(&device.index));
        let _more_locks =
            listed.map(|device| DeviceLock::take(&device)).collect::<Result<Vec<_>>>()?;

        // Undoing touches only what bears our marks, so these are safe to assume.
        for device @ &Device { index: ifindex, .. } in &devices {
            neighbours::detach_copies(device, &[])?;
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
            |index| self.iface.is_empty() || devices.iter().any(|device| device.index == index);
        journal.undo(&mut netlink, |change| change.ifindex().is_some_and(chosen))?;

        if journal.ifindexes().is_empty() {
            journal.undo(&mut netlink, |_| true)?;
            [run_dir.socket(), run_dir.hint_socket(), run_dir.live_rules(), run_dir.jobs()]
                .iter()
                .try_for_each(|file| files::remove(file))?;
        }
        recovered
    }
}
