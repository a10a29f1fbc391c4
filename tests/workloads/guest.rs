//! Lets a benchmark run itself again in a guest that counts instructions.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// Passes `--inside-guest` with our own arguments, and hands each JSON line to `done`.
pub fn rerun<T: DeserializeOwned>(mut done: impl FnMut(T)) -> Result<()> {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/guest"))
        .env("VIPLANE_GUEST_TIMEOUT", "86400")
        .args(["--icount", &std::env::var("VIPLANE_GUEST_KERNEL").unwrap_or("6.12".into())])
        .arg(std::env::current_exe()?)
        .args(std::env::args().skip(1))
        .arg("--inside-guest")
        .stdout(Stdio::piped())
        .spawn()?;
    for line in BufReader::new(guest.stdout.take().context("no stdout")?).lines() {
        let line = line?;
        serde_json::from_str(&line).map_or_else(|_| eprintln!("{line}"), &mut done);
    }
    ensure!(guest.wait()?.success(), "the guest failed");
    Ok(())
}
