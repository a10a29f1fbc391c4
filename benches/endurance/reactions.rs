use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use viplane::lab::{Daemon, Transfer};

use crate::VIPLANE;
use crate::figures::Figures;
use crate::rig::Rig;
use crate::workloads::run_lines;

const SPAN: Duration = Duration::from_millis(20);

pub fn run(rig: &Rig) -> Result<Figures> {
    Ok(vec![
        (
            "ms from `pause`, with the daemon frozen, until bulk is free, 100 or less".into(),
            pause(rig)?,
        ),
        ("ms from a freeze in mid-throttle until bulk is free, 1000 or less".into(), freeze(rig)?),
        ("ms from a new device until it is shaped, 1000 or less".into(), new_device(rig)?),
    ])
}

/// Until the end of the first span in which the transfer has this share of the link.
fn millis_until_free(rig: &Rig, transfer: &Transfer, share: f64, since: Instant) -> Result<f64> {
    let is_free = |_: &u32| {
        let before = transfer.received_bytes();
        sleep(SPAN);
        transfer.received_bytes() - before > rig.rate.scaled(share).bytes_in(SPAN)
    };
    (0..250).find(is_free).context("bulk stayed throttled")?;
    Ok(since.elapsed().as_secs_f64() * 1000.0)
}

fn pause(rig: &Rig) -> Result<f64> {
    let mut daemon = rig.viplane(&rig.node, Some(rig.rate), "[lanes.bulk]\nceiling = '5%'")?;
    let checkpoint = rig.checkpoint(&rig.node)?;
    sleep(Duration::from_secs(1));
    daemon.signal(Signal::SIGSTOP)?;
    let (folder, asked) = (daemon.folder()?.display(), Instant::now());
    run_lines(&rig.node, &format!("{VIPLANE} pause --run-dir {folder} --state-dir {folder}"))?;
    millis_until_free(rig, &checkpoint, 0.5, asked)
}

/// A read is held to its floor beside a vip stream. Without that throttle it has its TCP share.
fn freeze(rig: &Rig) -> Result<f64> {
    let mut daemon =
        rig.viplane(&rig.node, Some(rig.rate), "[[rule]]\nlane = 'vip'\nport = 5000")?;
    let read = Transfer::start(&rig.storage, &rig.node, 0, 16)?;
    let _job = Transfer::start(&rig.storage, &rig.node, 5000, 1)?;
    sleep(Duration::from_millis(1500));
    anyhow::ensure!(rig.shares([&read], 0.0)[0] < 0.25, "the read was not throttled");
    daemon.signal(Signal::SIGSTOP)?;
    millis_until_free(rig, &read, 0.5, Instant::now())
}

fn new_device(rig: &Rig) -> Result<f64> {
    let mut daemon =
        Daemon::configured(VIPLANE.as_ref(), &rig.node, None, "", &["--iface", "late*"])?;
    let plugged = Instant::now();
    run_lines(&rig.node, "ip link add late0 up type veth peer name other")?;
    daemon.wait_for(|event| event["type"] == "device_added")?;
    Ok(plugged.elapsed().as_secs_f64() * 1000.0)
}
