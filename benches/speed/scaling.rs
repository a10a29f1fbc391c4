//! Pinned threads that send distinct flows through one lane.

use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use viplane::control::Time;
use viplane::datapath::{Hook, ShaperKind};
use viplane::lab::baseline::Yardsticks;
use viplane::policy::{Lane, Rate};

use crate::figures::Figures;
use crate::rig::Rig;
use crate::rounds::medians;
use crate::stopwatch::{self, BULK_PORT, CEILING, all_in, clear, full_segment, queue_up, time};

/// Jumbo frames, so that one CPU outruns the ceiling. Those of two still fit in the lane's queue.
const FRAME_BYTES: u32 = 9000;
const PACKETS: u32 = 55_000;
const VIP_PORT: u16 = 5000;

struct Sent {
    packets_per_us: f64,
    last_stamp: Time,
}

pub fn run() -> Result<Figures> {
    let mut rigs = [(); 2].map(|()| stopwatch::rig(ShaperKind::Edt));
    let config = stopwatch::config(&format!("[[rule]]\nlane = 'vip'\nport = {VIP_PORT}"));
    rigs.iter_mut().for_each(|rig| rig.configure(&config));
    let load = || Yardsticks::load(BULK_PORT, CEILING);
    let (yardsticks, rotors) = (load()?, &mut [load()?, load()?]);

    medians(15, || {
        let mut figures = Figures::new();
        for (lane, port) in [(Lane::Bulk, BULK_PORT), (Lane::Vip, VIP_PORT)] {
            let (_, one) = through(&mut rigs, rotors, &[0], lane, port)?;
            let (first_stamp, two) = through(&mut rigs, rotors, &[0, 0], lane, port)?;
            let (_, apart) = through(&mut rigs, rotors, &[0, 1], lane, port)?;
            figures.extend([
                (format!("{lane}: million packets a second, one CPU"), one.packets_per_us),
                (format!("{lane}: two CPUs over one (≥ 1.8)"), two.over(&one)),
                (format!("{lane}: the same, with nothing shared"), apart.over(&one)),
            ]);
            if lane == Lane::Bulk {
                let bytes = u64::from(2 * PACKETS * FRAME_BYTES);
                let rate = Rate::of(bytes, two.last_stamp - first_stamp).share_of(CEILING);
                figures.push(("bulk: two CPUs' rate over the ceiling (0.98 to 1.02)".into(), rate));
            }
        }
        for (name, program) in
            [("empty", yardsticks.empty(Hook::Egress)), ("minimal EDT", yardsticks.minimal_edt())]
        {
            let gain =
                send(rotors, &[program; 2], BULK_PORT)?.over(&send(rotors, &[program], BULK_PORT)?);
            figures.push((format!("{name}: two CPUs over one"), gain));
        }
        Ok(figures)
    })
}

/// A CPU for each of `chosen`, which says whose program it runs. Also gives the stamp before.
fn through(
    rigs: &mut [Rig],
    rotors: &mut [Yardsticks],
    chosen: &[usize],
    lane: Lane,
    port: u16,
) -> Result<(Time, Sent)> {
    rigs.iter_mut().try_for_each(clear)?;
    let stamps = rigs.iter().map(queue_up).collect::<Result<Vec<_>>>()?;
    let programs = chosen.iter().map(|&index| rigs[index].programs.fd(Hook::Egress));
    let programs = programs.collect::<Result<Vec<_>>>()?;
    Ok((stamps[0], all_in(&rigs[0], lane, || send(rotors, &programs, port))?))
}

/// Each thread has a rotor of its own, whose time counts.
fn send(rotors: &mut [Yardsticks], programs: &[BorrowedFd<'_>], port: u16) -> Result<Sent> {
    let turning = (1..).zip(rotors).zip(programs).map(|((host, rotor), &program)| {
        rotor.rotor(Hook::Egress, program, Ipv4Addr::new(10, 1, 0, host), 1)
    });
    let programs = turning.collect::<Result<Vec<_>>>()?;
    let allowed = sched_getaffinity(Pid::this())?;
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let pinned = programs.iter().map(|&program| Some((cpus.next()?, program)));
    let pinned = pinned.collect::<Option<Vec<_>>>().context("this needs two CPUs")?;

    let waiting = AtomicUsize::new(programs.len());
    let sender = |cpu: usize, program| {
        let mut only = CpuSet::new();
        let is_pinned = only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only));
        let frame = full_segment(&format!("10.1.0.1:{port}")).bytes();
        // Waking from a barrier would take a good part of the run.
        waiting.fetch_sub(1, Relaxed);
        while waiting.load(Relaxed) > 0 {
            std::hint::spin_loop();
        }
        is_pinned?;
        let started = Instant::now();
        let (_, stamp) = time(program, Hook::Egress, &frame, FRAME_BYTES, PACKETS)?;
        anyhow::Ok((started, Instant::now(), stamp))
    };
    let ends = thread::scope(|scope| {
        let threads: Vec<_> = pinned
            .iter()
            .map(|&(cpu, program)| scope.spawn(move || sender(cpu, program)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a sender"))
            .collect::<Result<Vec<_>>>()
    })?;
    let (started, ended, last_stamp) = ends
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2.max(b.2)))
        .context("no CPU sent")?;
    let packets = f64::from(PACKETS) * programs.len() as f64;
    Ok(Sent { packets_per_us: packets / (ended - started).as_secs_f64() / 1e6, last_stamp })
}

impl Sent {
    fn over(&self, other: &Self) -> f64 {
        self.packets_per_us / other.packets_per_us
    }
}
