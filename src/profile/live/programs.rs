//! Loads and attaches the profiler's programs. Nothing is pinned, so they end with the process.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Iter, IterOpts, Link, MapHandle};

use super::intf::skeleton::{ProfileSkel, ProfileSkelBuilder, types::bss};
use super::uprobes::Uprobes;
use super::{Target, sys, syscalls};
use crate::datapath::{KERNEL_BTF, program_info};
use crate::failure::Kind;

const RING_BYTES_PER_CPU: u32 = 2 << 20;
const RING_BYTES: [u32; 2] = [32 << 20, 256 << 20];

pub struct Programs {
    skeleton: ProfileSkel<'static>,
    tracepoints: Vec<Link>,
    clocks: Vec<OwnedFd>,
}

fn lacking(what: &str, error: impl std::fmt::Display) -> anyhow::Error {
    Kind::Unavailable.error(format!("this kernel cannot {what}: {error}"))
}

/// Loads the programs, and gives each one's name and how many instructions the verifier followed.
pub fn verified_instructions() -> Result<Vec<(String, u32)>> {
    // No program has more to verify for another kind of target.
    let cgroup = Target::Cgroup { id: 1, path: "/".into() };
    let count = |program: libbpf_rs::Program<'_>| {
        let info = program_info(program.as_fd())?;
        Ok((program.name().display().to_string(), info.verified_instructions))
    };
    Programs::load(&cgroup)?.skeleton.object().progs().map(count).collect()
}

impl Programs {
    pub fn load(target: &Target) -> Result<Self> {
        if !Path::new(KERNEL_BTF).exists() {
            return Err(Kind::Unavailable.error(format!(
                "{KERNEL_BTF} is missing: the kernel needs CONFIG_DEBUG_INFO_BTF"
            )));
        }
        // The skeleton borrows the place of one pointer.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = ProfileSkelBuilder::default().open(storage)?;
        let constants =
            open.maps.rodata_data.as_deref_mut().context("the object has no constants")?;
        match *target {
            Target::Process { pid, .. } => constants.target_pid = pid,
            Target::Cgroup { id, .. } => constants.target_cgroup = id,
            Target::Command(_) => {}
        }
        syscalls::fill_descriptor_places(&mut constants.descriptor_places);
        let cpus = libbpf_rs::num_possible_cpus()?.min(1024) as u32;
        let bytes = (cpus * RING_BYTES_PER_CPU).clamp(RING_BYTES[0], RING_BYTES[1]);
        open.maps.records.set_max_entries(bytes.next_power_of_two())?;

        let skeleton = open.load().map_err(|error| {
            // The verifier refuses with EACCES, and a lockdown or a seccomp filter with EPERM.
            if error.to_string().contains(&io::Error::from_raw_os_error(libc::EPERM).to_string()) {
                Kind::Permission.error("the kernel does not allow this process to trace with BPF")
            } else {
                lacking("load the profiler, which needs Linux 6.1 and CONFIG_BPF_EVENTS", error)
            }
        })?;
        Ok(Self { skeleton, tracepoints: Vec::new(), clocks: Vec::new() })
    }

    pub fn attach(&mut self, period_ns: u64) -> Result<()> {
        let all: Vec<_> = self.skeleton.object().progs_mut().collect();
        // Backwards, so that the end of an interrupt is seen whenever its beginning was.
        for program in all.iter().rev() {
            if let Some(name) = program.section().to_string_lossy().strip_prefix("tp_btf/") {
                let link = program.attach();
                self.tracepoints.push(link.map_err(|e| lacking(&format!("trace {name}"), e))?);
            }
        }
        let sampler = &self.skeleton.progs.profile_sample;
        for cpu in 0..libbpf_rs::num_possible_cpus()? {
            match sys::attach_clock(sampler.as_fd(), cpu as i32, period_ns) {
                Ok(link) => self.clocks.push(link),
                // It is offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(Kind::Permission.error(format!(
                        "perf_event_open is refused: see kernel.perf_event_paranoid ({error})"
                    )));
                }
                Err(error) => return Err(lacking("sample, which needs CONFIG_PERF_EVENTS", error)),
            }
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.state().is_recording = false;
        self.clocks.clear();
        self.tracepoints.clear();
    }

    /// Finds the target's threads and, while recording, reports those that are off the CPU.
    pub fn visit_tasks(&self) -> Result<()> {
        let visit = || -> Result<u64> {
            let link = self.skeleton.progs.profile_tasks.attach_iter_with_opts(IterOpts::None)?;
            Ok(io::copy(&mut Iter::new(&link)?, &mut io::sink())?)
        };
        visit().map(drop).map_err(|error| lacking("list its tasks to BPF", error))
    }

    /// The programs' variables.
    pub fn state(&mut self) -> &mut bss {
        self.skeleton.maps.bss_data.as_deref_mut().expect("the object has variables")
    }

    pub fn records(&self) -> Result<MapHandle> {
        Ok(MapHandle::try_from(&self.skeleton.maps.records)?)
    }

    pub fn uprobes(&self) -> Result<Uprobes> {
        let programs = &self.skeleton.progs;
        Uprobes::new(programs.profile_call.as_fd(), programs.profile_calls.as_fd())
    }
}
