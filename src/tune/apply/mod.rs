//! Installs a result on this node, all of it or none, and takes it out again.
//!
//! What was there before is on the disk before anything changes. Undoing is the same whether the
//! operator asks for it, a later step fails, or the process was killed half way.

mod proposal;
mod record;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{AccessFlags, access};
use serde_json::Map;

use super::Custody;
use super::kernel::{Allowed, Alterations, Setting, Shaped};
use super::review::{CONFIG_FILE, SYSCTL_FILE};
use crate::daemon::socket::{self, Request};
use crate::daemon::{DEFAULT_CONFIG, load_config};
use crate::failure::Kind;
use crate::policy::Tunables;
use proposal::Proposal;
use record::{Application, Record, Replacement};

pub struct Targets<'a> {
    /// The daemon's config file, if it is not the default one.
    pub config: Option<&'a Path>,
    pub sysctl_dir: &'a Path,
    pub state_dir: &'a Path,
}

impl Targets<'_> {
    fn drop_in(&self) -> PathBuf {
        let mut folder = self.config.unwrap_or(Path::new(DEFAULT_CONFIG)).as_os_str().to_owned();
        folder.push(".d");
        Path::new(&folder).join(CONFIG_FILE)
    }

    /// For before a long search, so that it does not end in a result that cannot be installed.
    pub fn check(&self) -> Result<()> {
        load_config(self.config)?;
        for path in [&self.drop_in(), self.state_dir].map(std::path::absolute) {
            let path = path?;
            let nearest = path.ancestors().find(|up| up.is_dir()).unwrap_or(&path);
            access(nearest, AccessFlags::W_OK)
                .map_err(std::io::Error::from)
                .with_context(|| format!("--apply cannot write in {}", nearest.display()))?;
        }
        Ok(())
    }
}

/// Puts back what a killed tuner left, unless a tuner is at work. With no state directory, that is
/// only the settings of its trial.
pub fn recover(run_dir: &Path, state_dir: Option<&Path>, tell: &dyn Fn(&str)) -> Result<()> {
    if Custody::has_journal(run_dir) {
        Custody::unless_held(run_dir, tell)?;
    }
    if let Some(state_dir) = state_dir
        && Record::open(state_dir)?.is_torn()
        && let Some(custody) = Custody::unless_held(run_dir, tell)?
    {
        mended(&custody, state_dir, tell)?;
    }
    Ok(())
}

fn mended(custody: &Custody, state_dir: &Path, tell: &dyn Fn(&str)) -> Result<Record> {
    let mut record = Record::open(state_dir)?;
    if record.is_torn() {
        tell("undoing an --apply that was left half done");
        undo_latest(&mut record, state_dir, tell)?;
        reload(custody)?;
    }
    Ok(record)
}

pub fn apply(
    custody: &Custody,
    folder: &Path,
    targets: &Targets<'_>,
    tell: &dyn Fn(&str),
) -> Result<()> {
    let proposal = Proposal::read(folder)?;
    let mut record = mended(custody, targets.state_dir, tell)?;
    let is_running = socket::is_listening(&custody.run_dir);
    let (status, shaped) = is_running.then(|| custody.meet_daemon()).transpose()?.unzip();
    let shaped: Shaped = shaped.unwrap_or_default();

    let (mut alterations, mut reserved) = (Vec::new(), Vec::new());
    for (name, value) in &proposal.kernel {
        let setting = Setting::find(name, &shaped)?;
        reserved.push(setting.reserve()?);
        alterations.extend(setting.alterations(value)?);
    }
    let files = replacements(&proposal, targets)?;
    if files.is_empty() && alterations.is_empty() {
        tell("there is nothing to apply");
        return Ok(());
    }
    let application =
        Application { is_whole: false, files, kernel: Alterations::here(alterations)? };
    let mut news = news(&application);
    let old = serde_json::to_value(status.and_then(|status| status.tuning))?;
    news.extend(proposal.tuning.iter().map(|(key, new)| match old.get(key) {
        Some(old) => format!("tuning.{key} was {old}, and is {new}"),
        None => format!("tuning.{key} is {new}"),
    }));
    record.applied.push(application);
    record.save(targets.state_dir)?;

    if let Err(error) = install(custody, &mut record, &proposal, targets) {
        undo_latest(&mut record, targets.state_dir, &|_| {}).with_context(|| {
            format!("{error:#}; and `viplane tune --recover` must undo the rest")
        })?;
        // If a reload is what failed, the daemon still has its old config.
        let _ = reload(custody);
        return Err(error.context("nothing was applied"));
    }
    news.iter()
        .chain(&overridden_at_boot(&proposal, targets.sysctl_dir))
        .for_each(|line| tell(line));
    if !is_running && !proposal.tuning.is_empty() {
        tell("no viplane is running: the next one reads the drop-in");
    }
    Ok(())
}

fn replacements(proposal: &Proposal, targets: &Targets<'_>) -> Result<Vec<Replacement>> {
    let mut files = Vec::new();
    if !proposal.tuning.is_empty() {
        files.push(Replacement::plan(&targets.drop_in(), |old| proposal.drop_in_over(old))?);
    }
    if proposal.has_sysctls() {
        let path = targets.sysctl_dir.join(SYSCTL_FILE);
        files.push(Replacement::plan(&path, |old| Ok(proposal.sysctl_file_over(old)))?);
    }
    files.retain(|file| file.old.as_ref() != Some(&file.new));
    Ok(files)
}

fn install(
    custody: &Custody,
    record: &mut Record,
    proposal: &Proposal,
    targets: &Targets<'_>,
) -> Result<()> {
    let application = record.applied.last_mut().context("nothing is to be applied")?;
    application.files.iter().try_for_each(Replacement::make)?;
    application.kernel.make()?;

    let lost_key = |in_force: Tunables| {
        let differs = |(key, value): &(&String, &serde_json::Value)| {
            in_force.with(Map::from_iter([(key.to_string(), (*value).clone())])) != Ok(in_force)
        };
        proposal.tuning.iter().find(differs).map(|(key, _)| key)
    };
    if !proposal.tuning.is_empty() {
        let config = load_config(targets.config)?;
        if let Some(key) = lost_key(config.tunables) {
            let problem = format!("this sets {key}, and would win over {CONFIG_FILE}");
            return Err(Kind::Config.error(config.error_at(&format!("tuning.{key}"), problem)));
        }
        if reload(custody)? && socket::status(&custody.run_dir)?.tuning.and_then(lost_key).is_some()
        {
            return Err(Kind::Usage.error(format!(
                "the running viplane does not read {}: name its config file with --config",
                targets.drop_in().display()
            )));
        }
    }
    application.is_whole = true;
    record.save(targets.state_dir)
}

fn news(Application { files, kernel, .. }: &Application) -> Vec<String> {
    let files = files.iter().map(|file| format!("wrote {}", file.path.display()));
    let settings = kernel.all.iter().map(|one| {
        let until = match one.setting.starts_with("fq.") {
            _ if Allowed::named(&one.setting).is_some_and(Allowed::is_sysctl) => "",
            true => ", until viplane stops",
            false => ", until the next boot",
        };
        format!("{} was {}, and is {}{until}", one.setting, one.old, one.new)
    });
    let mut news: Vec<_> = files.chain(settings).collect();
    news.dedup();
    news
}

/// At boot the files are read in the order of their names, and the last word counts.
fn overridden_at_boot(proposal: &Proposal, sysctl_dir: &Path) -> Vec<String> {
    let is_ours = |name: &str| {
        let twin = |ours: &str| Allowed::named(ours).and_then(Allowed::twin);
        proposal.kernel.keys().any(|ours| ours == name || twin(ours) == Some(name))
    };
    let mut warnings = Vec::new();
    for entry in fs::read_dir(sysctl_dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if *entry.file_name() > *SYSCTL_FILE && path.extension().is_some_and(|end| end == "conf") {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let rivals =
                text.lines().filter_map(proposal::assignment).filter(|(name, _)| is_ours(name));
            warnings.extend(rivals.map(|(name, _)| {
                format!("{} sets {name}, and wins at the next boot", path.display())
            }));
        }
    }
    warnings
}

/// Undoes the latest `--apply`.
pub fn revert(custody: &Custody, state_dir: &Path, tell: &dyn Fn(&str)) -> Result<()> {
    let mut record = Record::open(state_dir)?;
    let Some(latest) = record.applied.last() else {
        tell("there is nothing to revert");
        return Ok(());
    };
    for file in &latest.files {
        ensure!(
            !file.was_edited()?,
            "{} was edited after --apply, so nothing was reverted: move it away first",
            file.path.display()
        );
    }
    let has_drop_in = latest.files.iter().any(|file| file.path.ends_with(CONFIG_FILE));
    undo_latest(&mut record, state_dir, tell)?;
    if !record.applied.is_empty() {
        tell("an earlier --apply is still in force: --revert again to undo it");
    }
    if has_drop_in {
        reload(custody).context("the files are reverted, but viplane did not reload")?;
    }
    Ok(())
}

fn undo_latest(record: &mut Record, state_dir: &Path, tell: &dyn Fn(&str)) -> Result<()> {
    let latest = record.applied.last_mut().ok_or_else(|| anyhow!("nothing has been applied"))?;
    let (files, mut undone) = (latest.files.clone(), Ok(()));
    if std::mem::take(&mut latest.is_whole) {
        // With a full disk, undoing is still worth more than its record.
        let _ = record.save(state_dir);
    }
    for file in &files {
        let done = if file.old.is_some() { "restored" } else { "removed" };
        undone = undone.and(file.undo().map(|()| tell(&format!("{done} {}", file.path.display()))));
    }
    undone.and(record.applied.last_mut().map_or(Ok(()), |latest| latest.kernel.undo(tell)))?;
    record.applied.pop();
    record.save(state_dir)
}

/// Returns whether there was a daemon.
fn reload(custody: &Custody) -> Result<bool> {
    if !socket::is_listening(&custody.run_dir) {
        return Ok(false);
    }
    socket::ask(&custody.run_dir, &Request::Reload).map(|_| true)
}
