use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use viplane::lab::{Daemon, Requests, Spread, Transfer};

use crate::VIPLANE;
use crate::figures::Figures;
use crate::rig::Rig;
use crate::workloads::run_lines;

/// Each time counts until the end of the first such span that shows the change.
const SPAN: Duration = Duration::from_millis(20);
const QUEUEING_MS: f64 = 3.0;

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

fn pause(rig: &Rig) -> Result<f64> {
    let mut daemon = rig.viplane(&rig.node, Some(rig.rate), "[lanes.bulk]\nceiling = '5%'")?;
    let checkpoint = rig.checkpoint(&rig.node)?;
    sleep(Duration::from_secs(1));
    daemon.signal(Signal::SIGSTOP)?;
    let (folder, asked) = (daemon.folder()?.display(), Instant::now());
    run_lines(&rig.node, &format!("{VIPLANE} pause --run-dir {folder} --state-dir {folder}"))?;
    let is_free = |_: &u32| {
        let before = checkpoint.received_bytes();
        sleep(SPAN);
        checkpoint.received_bytes() - before > rig.rate.bytes_in(SPAN) / 2
    };
    (0..250).find(is_free).context("bulk stayed throttled")?;
    Ok(asked.elapsed().as_secs_f64() * 1000.0)
}

/// A read's windows are held down so that it queues little. Once free, it fills the buffer.
fn freeze(rig: &Rig) -> Result<f64> {
    let mut daemon = rig.viplane(&rig.node, Some(rig.rate), "")?;
    let _read = Transfer::start(&rig.storage, &rig.node, 0, 8)?;
    let is_queueing = || {
        let requests = Requests::start(&rig.node, &rig.storage)?;
        sleep(SPAN);
        anyhow::Ok(Spread::of(requests.finish()?)?.median_ms > QUEUEING_MS)
    };
    sleep(Duration::from_secs(1));
    ensure!(!is_queueing()?, "the read was not throttled");
    daemon.signal(Signal::SIGSTOP)?;
    let frozen = Instant::now();
    while !is_queueing()? {
        ensure!(frozen.elapsed() < Duration::from_secs(5), "the read stayed throttled");
    }
    Ok(frozen.elapsed().as_secs_f64() * 1000.0)
}

fn new_device(rig: &Rig) -> Result<f64> {
    let mut daemon =
        Daemon::configured(VIPLANE.as_ref(), &rig.node, None, "", &["--iface", "late*"])?;
    let plugged = Instant::now();
    run_lines(&rig.node, "ip link add late0 up type veth peer name other")?;
    daemon.wait_for(|event| event["type"] == "device_added")?;
    Ok(plugged.elapsed().as_secs_f64() * 1000.0)
}
