use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGTERM, SIGUSR2};
use viplane::lab::{Collective, Daemon, Side, Step};
use viplane::policy::Rate;

use crate::VIPLANE;
use crate::figures::Figures;
use crate::rig::Rig;
use crate::workloads::{Process, egress_programs, host_state, run_lines};

const ACTIONS: usize = 200;
const RATE: Rate = Rate::mbit(200);
const CONFIGS: [&str; 3] = [
    "",
    "[lanes.bulk]\nceiling = '20%'\ndscp = 8\n[[rule]]\nlane = 'bulk'\nport = 2049",
    "not [ a config",
];

pub fn run(mut rig: Rig) -> Result<Figures> {
    rig.fabric.set_rate(RATE)?;
    let (before, folder, done) =
        (host_state(&rig.node)?, tempfile::tempdir()?, AtomicBool::new(false));
    let peer = rig.fabric.add_host(Side::Far)?;
    let step = Step { compute: Duration::from_millis(60), jitter: 0.2, bytes: 1_000_000 };
    let mut job = Collective::connect([&rig.node, &peer], step, 1)?;
    let transfers = [rig.node.connect(&rig.storage, 2049)?, rig.storage.connect(&rig.node, 2050)?];

    let (steps, bytes) = thread::scope(|scope| {
        let job = scope.spawn(|| job.run(Duration::MAX, || done.load(Relaxed)));
        let transfers =
            transfers.each_ref().map(|ends| scope.spawn(|| checked_transfer(ends, &done)));
        let abused = abuse(&rig, folder.path());
        done.store(true, Relaxed);
        let bytes = transfers.map(|transfer| transfer.join().expect("it does not panic"));
        let steps = job.join().expect("it does not panic");
        abused.and(Ok((steps?.len(), bytes.into_iter().sum::<Result<u64>>()?)))
    })?;

    run_lines(&rig.node, &format!("{VIPLANE} detach --run-dir {}", folder.path().display()))?;
    ensure!(host_state(&rig.node)? == before, "the host is not as it was");
    ensure!(fs::read_dir(&folder)?.count() == 1, "more than the config was left");
    Ok(vec![
        ("chaos: actions survived with no reset, and the host as it was".into(), ACTIONS as f64),
        ("chaos: steps that the job took".into(), steps as f64),
        ("chaos: megabytes written and read with the right checksum".into(), bytes as f64 / 1e6),
    ])
}

/// Returns how many bytes crossed.
fn checked_transfer([from, to]: &[TcpStream; 2], done: &AtomicBool) -> Result<u64> {
    let send = || {
        let (mut random, mut sum, mut chunk) = (Rng::new(), DefaultHasher::new(), vec![0; 65_536]);
        while !done.load(Relaxed) {
            random.fill(&mut chunk);
            sum.write(&chunk);
            { from }.write_all(&chunk)?;
        }
        from.shutdown(Shutdown::Write).map(|()| sum.finish())
    };
    thread::scope(|scope| {
        let (sending, mut sum, mut chunk, mut bytes) =
            (scope.spawn(send), DefaultHasher::new(), vec![0; 65_536], 0);
        while let count @ 1.. = { to }.read(&mut chunk).context("a transfer broke")? {
            sum.write(&chunk[..count]);
            bytes += count as u64;
        }
        let sent: io::Result<u64> = sending.join().expect("it does not panic");
        ensure!(sent? == sum.finish(), "a transfer was corrupted");
        Ok(bytes)
    })
}

/// It ends with a kill, so that `detach` has work to do.
fn abuse(rig: &Rig, folder: &Path) -> Result<()> {
    let (mut random, config) = (Rng::with_seed(1), folder.join("viplane.toml"));
    let flags = [
        "--iface",
        "e0",
        "--link-rate",
        "200mbit",
        "--config",
        config.to_str().context("an odd folder")?,
    ];
    let start = |good: usize| {
        fs::write(&config, CONFIGS[good])?;
        Daemon::start(VIPLANE.as_ref(), &rig.node, folder, &flags)
    };
    let mut daemon = start(0)?;
    for number in 1..=ACTIONS {
        let (action, moment) = (random.u8(..7), Duration::from_millis(random.u64(..300)));
        match action {
            0..=3 => {
                daemon.stop([SIGKILL, SIGKILL, SIGTERM, SIGUSR2][usize::from(action)])?;
                fs::write(&config, CONFIGS[0])?;
                // This one is killed in turn, mostly during its start.
                let mut doomed = rig.node.netns.command(VIPLANE);
                doomed.arg("run").args(flags).arg("--run-dir").arg(folder).stderr(Stdio::null());
                let doomed = (action == 0).then(|| Process::start(&mut doomed)).transpose()?;
                sleep(moment);
                drop(doomed);
                daemon = start(random.usize(..2)).with_context(|| format!("action {number}"))?;
            }
            4 => {
                daemon.signal(SIGSTOP)?;
                sleep(3 * moment);
                daemon.signal(SIGCONT)?;
            }
            5 => {
                fs::write(&config, CONFIGS[random.usize(..3)])?;
                daemon.signal(SIGHUP)?;
            }
            _ => {
                // The switch's end, so that the node keeps its routes.
                run_lines(rig.fabric.router(Side::Near), "ip link set port1 down")?;
                sleep(moment / 3);
                run_lines(rig.fabric.router(Side::Near), "ip link set port1 up")?;
            }
        }
        sleep(Duration::from_millis(random.u64(..200)));
        ensure!(
            egress_programs(&rig.node)? == 1,
            "after action {number}, there is not exactly one copy"
        );
    }
    daemon.stop(SIGKILL).map(drop)
}
