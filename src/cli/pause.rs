use anyhow::Result;

use super::{RunDirArg, StateDirArg, tell};
use crate::control::Time;
use crate::datapath::OffSwitch;
use crate::host::{Journal, PauseMarks, RunDir, files};

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    place: RunDirArg,
    #[command(flatten)]
    state: StateDirArg,
}

#[derive(clap::Args)]
pub struct Pause {
    /// Stay paused after a reboot too
    #[arg(long)]
    persist: bool,
    #[command(flatten)]
    folders: Resume,
}

impl Resume {
    fn marks(&self) -> PauseMarks {
        PauseMarks::new(&self.place.run_dir, &self.state.state_dir)
    }

    /// Returns how many switches there were. The daemon is not asked, since it may hang.
    fn set_switches(&self, paused: bool) -> Result<usize> {
        let run_dir = files::unless_missing(RunDir::open(&self.place.run_dir))?;
        let folders = run_dir.as_ref().map(Journal::pin_folders).transpose()?.unwrap_or_default();
        let mut count = 0;
        for switch in folders.iter().filter_map(|folder| OffSwitch::pinned_in(folder).transpose()) {
            let switch = switch?;
            switch.set_paused(paused);
            switch.rest_until(Time::default());
            count += 1;
        }
        Ok(count)
    }

    pub fn run(self) -> Result<()> {
        self.marks().clear()?;
        self.set_switches(false).map(|_| tell("resumed"))
    }
}

impl Pause {
    /// The switch comes first and last: a slow or full disk must not delay it, and a daemon that
    /// starts in between, before the mark is there, must not undo it.
    pub fn run(self) -> Result<()> {
        let folders = &self.folders;
        let _ = folders.set_switches(true);
        let marked = folders.marks().set(self.persist);
        match folders.set_switches(true)? {
            0 => tell(
                "no programs are pinned; a viplane that runs or starts with these folders will pause",
            ),
            _ => tell("paused"),
        }
        marked
    }
}
