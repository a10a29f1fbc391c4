//! A daemon with a job beside it, and `viplane tune` with every path inside the daemon's folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde_json::Value;
use viplane::lab::{Collective, Daemon, Step};

use crate::rig::{Ran, Rig, VIPLANE, eventually};
use crate::workloads::Process;

const PLACES: &str = "--run-dir . --state-dir state --config viplane.toml --sysctl-dir sysctl.d";
pub const DROP_IN: &str = "viplane.toml.d/90-tuned.toml";
pub const SYSCTL_FILE: &str = "sysctl.d/90-viplane-tuned.conf";

pub struct Tuned {
    pub daemon: Daemon,
    pub rig: Rig,
}

/// Ends the job also when an assertion fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Tuned {
    pub fn new(rig: Rig, config: &str) -> Self {
        Self { daemon: rig.start(config, &[]), rig }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.daemon.folder().unwrap().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// As a search leaves it in the folder `out`.
    pub fn propose(&self, tuning: &str, sysctls: &str) {
        self.write("out/90-tuned.toml", &format!("[tuning]\n{tuning}\n"));
        self.write("out/90-viplane-tuned.conf", sysctls);
    }

    /// In the node's network namespace.
    pub fn sysctl(&self, name: &str) -> String {
        let path = Path::new("/proc/sys").join(name.replace('.', "/"));
        let value = self.rig.node.netns.enter(|| Ok(fs::read_to_string(&path)?)).unwrap();
        value.trim().replace('\t', " ")
    }

    pub fn tuning(&self) -> Value {
        self.daemon.status().unwrap()["tuning"].clone()
    }

    pub fn tune(&self, arguments: &str) -> Ran {
        self.rig.viplane(&self.path(""), &format!("tune {arguments} {PLACES}"))
    }

    /// Returns what it printed, the result first.
    #[track_caller]
    pub fn expect(&self, arguments: &str, code: i32, message: &str) -> String {
        let Ran { code: actual, stdout, stderr } = self.tune(arguments);
        assert!(
            actual == code && stderr.contains(message),
            "{arguments}: {actual}\n{stdout}{stderr}"
        );
        stdout + &stderr
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        let mut command = self.rig.node.netns.command(VIPLANE);
        command.args(format!("tune {arguments} {PLACES}").split(' ')).current_dir(self.path(""));
        Process::start(&mut command).unwrap()
    }

    /// A tuner that is alive, and stopped at a moment when `is_on_trial`.
    pub fn caught_in_trial(&self, flags: &str, is_on_trial: impl Fn() -> bool) -> Process {
        let tuner = self.spawn(&format!("--live -o out --max-harm 100% {flags}"));
        eventually("the trial is on", || {
            signal(&tuner, Signal::SIGCONT);
            if !is_on_trial() {
                return false;
            }
            signal(&tuner, Signal::SIGSTOP);
            await_state(&tuner, WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED);
            is_on_trial()
        });
        tuner
    }

    pub fn beside_a_job<T>(&self, work: impl FnOnce() -> T) -> T {
        let step = Step { compute: Duration::from_millis(40), jitter: 0.0, bytes: 100_000 };
        let mut job = Collective::connect([&self.rig.node, &self.rig.peer], step, 1).unwrap();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _end = Raise(&is_done);
            scope.spawn(|| job.run(Duration::MAX, || is_done.load(Relaxed)).unwrap());
            eventually("the job's steps are known", || {
                self.daemon.status().unwrap()["devices"][0]["job"]["step_bytes"].is_u64()
            });
            work()
        })
    }
}

pub fn signal(process: &Process, signal: Signal) {
    kill(Pid::from_raw(process.pid() as i32), signal).unwrap();
}

/// The process stays to be reaped by its owner.
pub fn await_state(process: &Process, state: WaitPidFlag) {
    waitid(Id::Pid(Pid::from_raw(process.pid() as i32)), state | WaitPidFlag::WNOWAIT).unwrap();
}
