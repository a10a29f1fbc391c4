//! The real `viplane run`, as a child process on a lab host.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{Host, IFACE};
use crate::daemon::socket;
use crate::policy::Rate;

/// Generous, because an emulated kernel verifies programs slowly.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Daemon {
    child: Child,
    lines: Receiver<String>,
    events: Vec<Value>,
    folder: Option<TempDir>,
}

impl Daemon {
    /// On the host's device unless the flags name others, with a folder of its own that holds `config` as viplane.toml.
    pub fn configured(
        program: &Path,
        host: &Host,
        link_rate: Option<Rate>,
        config: &str,
        more_flags: &[&str],
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("viplane-lab-").tempdir()?;
        let file = folder.path().join("viplane.toml");
        std::fs::write(&file, config)?;
        let (file, rate) = (file.to_string_lossy(), link_rate.map(|r| format!("{}bit", r.bps())));
        let mut flags = vec!["--config", &file];
        flags.extend(
            (!more_flags.contains(&"--iface")).then_some(["--iface", IFACE]).into_iter().flatten(),
        );
        flags.extend(rate.iter().flat_map(|rate| ["--link-rate", rate]));
        flags.extend(more_flags);

        let mut daemon = Self::start(program, host, folder.path(), &flags)?;
        daemon.folder = Some(folder);
        Ok(daemon)
    }

    /// The run folder of one that `configured` started.
    pub fn folder(&self) -> Result<&Path> {
        self.folder.as_ref().map(TempDir::path).context("the folder is the caller's")
    }

    /// Returns once it is ready.
    pub fn start(program: &Path, host: &Host, run_dir: &Path, flags: &[&str]) -> Result<Self> {
        let mut arguments: Vec<OsString> = vec!["run".into(), "--run-dir".into(), run_dir.into()];
        arguments.extend(["--state-dir".into(), run_dir.into()]);
        arguments.extend(flags.iter().map(Into::into));
        // The machine's own config must not reach into the lab.
        if !flags.contains(&"--config") {
            arguments.extend(["--config".into(), "/dev/null".into()]);
        }

        // In a group of its own, so that Ctrl-C reaches only us and we choose the order.
        let mut command = host.netns.command(program);
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().context("cannot start viplane")?;

        let stdout = child.stdout.take().context("viplane has no stdout")?;
        let (sender, lines) = unbounded();
        let read = BufReader::new(stdout).lines().map_while(Result::ok);
        thread::spawn(move || read.map(|line| sender.send(line)).take_while(Result::is_ok).count());

        let mut daemon = Self { child, lines, events: Vec::new(), folder: None };
        if daemon.wait_for(|event| event["type"] == "ready").is_err() {
            daemon.stop(Signal::SIGTERM)?;
            let said = daemon.child.stderr.take().map(std::io::read_to_string).transpose()?;
            bail!("viplane did not start: {}", said.unwrap_or_default().trim());
        }
        Ok(daemon)
    }

    /// What `viplane status --json` prints, for one that `configured` started.
    pub fn status(&self) -> Result<Value> {
        socket::ask(self.folder()?, &socket::Request::Status)
    }

    /// Any request to the control socket, for one that `configured` started.
    pub fn ask(&self, request: Value) -> Result<Value> {
        socket::ask(self.folder()?, &serde_json::from_value(request)?)
    }

    /// All that it has printed so far.
    pub fn events(&mut self) -> Result<&[Value]> {
        while let Ok(line) = self.lines.try_recv() {
            self.events.push(serde_json::from_str(&line)?);
        }
        Ok(&self.events)
    }

    /// The first event that is `wanted`, printed already or yet to come.
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let (deadline, mut seen) = (Instant::now() + PATIENCE, 0);
        loop {
            if let Some(event) = self.events[seen..].iter().find(|event| wanted(event)) {
                return Ok(event.clone());
            }
            seen = self.events.len();
            let line = self.lines.recv_deadline(deadline).context("the event did not come")?;
            self.events.push(serde_json::from_str(&line)?);
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its number may be another process's.
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.child.id() as i32), signal)?;
        }
        Ok(())
    }

    pub fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.signal(Signal::SIGCONT)?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.stop(Signal::SIGTERM);
    }
}
