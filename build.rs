//! Compiles the BPF programs into skeletons, and the schedule arithmetic for user space.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use libbpf_cargo::SkeletonBuilder;

/// v3 has the atomics that the clocks need. Newer compilers would pick more than 6.1 has.
const BPF_FLAGS: [&str; 5] = ["-Iinclude", "-mcpu=v3", "-Wall", "-Wextra", "-Werror"];

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=src/bpf");
    println!("cargo:rerun-if-changed=include");
    println!("cargo:rerun-if-env-changed=CLANG");

    let out = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);
    let clang = find_clang()?;
    for object in ["datapath", "baseline", "profile"] {
        SkeletonBuilder::new()
            .source(format!("src/bpf/{object}.bpf.c"))
            .clang(&clang)
            .clang_args(BPF_FLAGS)
            .build_and_generate(out.join(format!("{object}.skel.rs")))?;
    }

    cc::Build::new().file("src/bpf/native.c").warnings_into_errors(true).try_compile("schedule")?;
    Ok(())
}

/// Debian and Ubuntu install each version under its own name, often with no plain `clang`.
fn find_clang() -> Result<String> {
    let versioned = (14..=22).rev().map(|version| format!("clang-{version}"));
    env::var("CLANG")
        .into_iter()
        .chain(["clang-19".to_owned(), "clang".to_owned()])
        .chain(versioned)
        .find(|name| Command::new(name).arg("--version").output().is_ok())
        .context("clang is needed to compile the BPF programs: install it, or set CLANG")
}
