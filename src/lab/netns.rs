use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::{ffi::OsStr, thread};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

/// A network namespace of our own.
#[derive(Clone)]
pub struct Netns(Arc<File>);

impl Netns {
    pub fn new() -> Result<Self> {
        on_another_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?.into()))
        })
    }

    /// For `ip` and `nsenter`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets that `work` opens stay in the namespace, whichever thread uses them later.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_another_thread(|| {
            setns(self, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Like `enter`, with the namespace's own devices under /sys, for `work` alone.
    pub fn with_sysfs<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.enter(|| {
            unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
            let none = None::<&str>;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
            mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), none)?;
            work()
        })
    }

    /// A program that runs in the namespace, and is told to stop if the calling thread ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, netns) = (Command::new(program), self.clone());
        let prepare = move || {
            setns(&netns, CloneFlags::CLONE_NEWNET)?;
            Ok(set_pdeathsig(Signal::SIGTERM)?)
        };
        // SAFETY: between fork and exec, this makes two system calls and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        command
    }

    /// `name` is a path under /proc/sys/net, where each namespace has its own values.
    pub fn set_sysctl(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/net/{name}");
        self.enter(|| std::fs::write(&path, value).with_context(|| format!("cannot write {path}")))
    }
}

impl AsRef<Self> for Netns {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
