//! The checks that are about the kernel and this process.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Level::{Fail, Warn};
use super::{Check, Program};
use crate::datapath::{Features, KERNEL_BTF, LoadOptions, Programs, ShaperKind};
use crate::host::privilege::{self, Capability};
use crate::host::{Netlink, bpffs, qdisc};

const LOOPBACK: u32 = 1;

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

pub fn checks(features: Features) -> Result<(Vec<Check>, Vec<Program>)> {
    let release =
        format!("Linux {} on {}", read("/proc/sys/kernel/osrelease"), std::env::consts::ARCH);
    let mut checks = vec![Check::fine("kernel", release), btf(), cgroups()];
    let lacking = privilege::missing(&privilege::FOR_SHAPING)?;
    if !lacking.is_empty() {
        let remedy = "run this as root; without that, the kernel's features cannot be probed";
        checks.push(Check::problem("capabilities", Fail, format!("lacks {lacking}"), remedy));
        return Ok((checks, Vec::new()));
    }
    checks.extend([capabilities()?, pins(), fq(), tcx(features)]);

    let programs = load(features).unwrap_or_else(|error| {
        checks.push(Check::problem(
            "program",
            Fail,
            format!("{error:#}"),
            "boot Linux 6.1 or later",
        ));
        Vec::new()
    });
    checks.extend(programs.first().map(|_| jit(&programs)));
    checks.extend(programs.iter().map(|Program { name, verified_instructions, jit_bytes }| {
        Check::fine(
            "program",
            format!("{verified_instructions} instructions verified, {jit_bytes} bytes compiled"),
        )
        .about(name)
    }));
    Ok((checks, programs))
}

fn load(features: Features) -> Result<Vec<Program>> {
    let options = LoadOptions {
        with_xdp: features.xdp_load,
        negotiates_ecn: true,
        ..LoadOptions::unattached(ShaperKind::Edt)
    };
    let infos = Programs::load(&options, None)?.0.infos()?.into_iter();
    Ok(infos
        .map(|info| Program {
            name: info.name,
            verified_instructions: info.verified_instructions,
            jit_bytes: info.jit_bytes,
        })
        .collect())
}

fn btf() -> Check {
    match Path::new(KERNEL_BTF).exists() {
        true => Check::fine("btf", KERNEL_BTF),
        false => Check::problem(
            "btf",
            Fail,
            format!("{KERNEL_BTF} is missing"),
            "boot a kernel with CONFIG_DEBUG_INFO_BTF",
        ),
    }
}

fn jit(programs: &[Program]) -> Check {
    match programs.iter().all(|program| program.jit_bytes > 0) {
        true => Check::fine("jit", "the programs are compiled"),
        false => Check::problem(
            "jit",
            Warn,
            "the programs are interpreted, which is several times slower",
            "sysctl net.core.bpf_jit_enable=1",
        ),
    }
}

fn capabilities() -> Result<Check> {
    let lacking = privilege::missing(&[
        Capability::SysPtrace,
        Capability::DacReadSearch,
        Capability::SysNice,
    ])?;
    let remedy =
        "grant them, so that viplane can see sockets' owners and is not held up by a busy job";
    Ok(match lacking.is_empty() {
        true => Check::fine("capabilities", "all that viplane uses"),
        false => Check::problem("capabilities", Warn, format!("lacks {lacking}"), remedy),
    })
}

fn pins() -> Check {
    match bpffs::system_mount() {
        Some(mount) => Check::fine("bpffs", mount.display().to_string()),
        None => {
            let found =
                "not mounted for writing, so viplane needs CAP_SYS_ADMIN to mount one of its own";
            Check::problem("bpffs", Warn, found, "mount -t bpf bpf /sys/fs/bpf")
        }
    }
}

fn fq() -> Check {
    match Netlink::open().and_then(|mut netlink| qdisc::kernel_has_fq(&mut netlink, LOOPBACK)) {
        Ok(true) => Check::fine("fq", "the edt shaper can be used"),
        Ok(false) => Check::problem(
            "fq",
            Warn,
            "missing, so the shaper is htb, with one lock for all queues",
            "install the sch_fq module",
        ),
        Err(error) => {
            Check::problem("fq", Warn, format!("cannot be probed: {error:#}"), "modprobe sch_fq")
        }
    }
}

fn tcx(features: Features) -> Check {
    match features.tcx {
        true => Check::fine("tcx", "the programs run ahead of a CNI's"),
        false => {
            let remedy = "none is needed unless `shadowed` is reported; then give the other filter a priority above 1, or boot Linux 6.6";
            Check::problem(
                "tcx",
                Warn,
                "missing, so the programs are cls_bpf filters at priority 1",
                remedy,
            )
        }
    }
}

fn cgroups() -> Check {
    let mounts = read("/proc/self/mounts");
    match mounts
        .lines()
        .find(|line| line.contains(" cgroup2 "))
        .and_then(|line| line.split(' ').nth(1))
    {
        Some(mount) => Check::fine("cgroups", format!("version 2 is at {mount}")),
        None => Check::problem(
            "cgroups",
            Warn,
            "version 2 is not mounted, which negotiate_ecn needs",
            "mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified",
        ),
    }
}
