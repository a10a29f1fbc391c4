//! Real sockets over one veth, with the sender's device controlled in each of several ways.

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use viplane::lab::{Daemon, Host, IFACE, LinkMeter, Netns, Transfer};
use viplane::policy::Rate;

use crate::figures::{Figures, Setting};
use crate::rounds::medians;
use crate::workloads::{IPERF_PORT as BULK_PORT, run_lines};
use crate::{VIPLANE, by_hand};

const UNREACHED: Rate = Rate::mbit(400_000);
const SHAPED: Rate = Rate::mbit(500);
const STREAMS_WHILE_SHAPING: usize = 4;
const VIP_PORT: u16 = 5000;
const MS: Duration = Duration::from_millis(1);
const TURN: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, PartialEq)]
enum Control {
    /// In the guest, fq alone.
    Bare,
    Htb,
    Cake,
    Viplane,
    Observing,
}

struct Pair {
    daemon: Option<Daemon>,
    sender: Host,
    receiver: Host,
}

#[derive(Clone, Copy)]
enum Load {
    Bulk,
    Vip,
    Datagrams,
}

pub fn unlimited(setting: Setting) -> Result<Figures> {
    let (peer, rounds) =
        if setting.in_guest { (Control::Cake, 1) } else { (Control::Observing, 11) };
    let controls = [Control::Bare, Control::Htb, peer, Control::Viplane];
    // In the guest edt is judged against fq, and natively htb against HTB.
    let (yardstick, target) = if setting.in_guest { (0, " (≥ 0.97)") } else { (1, " (≥ 1)") };
    let pairs = controls.iter().map(|&control| Pair::new(control, UNREACHED, setting, ""));
    let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
    pairs.iter_mut().try_for_each(|pair| pair.signal(Signal::SIGSTOP))?;

    medians(rounds, || {
        let mut figures = Figures::new();
        for (load, name, target) in [
            (Load::Bulk, "TCP, bulk", target),
            (Load::Vip, "TCP, vip", target),
            (Load::Datagrams, "64-byte UDP", ""),
        ] {
            let rates = pairs.iter_mut().map(|pair| pair.take_turn(load));
            let rates = rates.collect::<Result<Vec<_>>>()?;
            for (control, &rate) in controls.iter().zip(&rates) {
                let (unit, value) = match (setting.in_guest, load) {
                    (true, Load::Datagrams) => ("instructions a packet", 1.0 / rate),
                    (true, _) => ("instructions a byte", 1.0 / rate),
                    (false, Load::Datagrams) => ("thousand a second", rate * 1e6),
                    (false, _) => ("Gbit/s", rate * 8.0),
                };
                figures.push((format!("{name}, {}: {unit}", control.name(setting)), value));
            }
            let (over, ratio) = (controls[yardstick].name(setting), rates[3] / rates[yardstick]);
            figures.push((format!("{name}: viplane's rate over {over}{target}"), ratio));
        }
        Ok(figures)
    })
}

/// All that the guest does counts: the sender, the receiver, the timers and the daemon.
pub fn shaping(setting: Setting) -> Result<Figures> {
    let (mut figures, mut costs) = (Figures::new(), Vec::new());
    for (control, config) in [
        (Control::Htb, ""),
        (Control::Cake, ""),
        (Control::Viplane, ""),
        (Control::Viplane, "tuning.steer_windows = false"),
    ] {
        let pair = Pair::new(control, SHAPED, setting, config)?;
        let transfer =
            Transfer::start(&pair.sender, &pair.receiver, BULK_PORT, STREAMS_WHILE_SHAPING)?;
        sleep(500 * MS);
        let mut meter = LinkMeter::start(&pair.sender.netns, IFACE, SHAPED)?;
        let (idle, started, bytes) = (idle_time()?, Instant::now(), transfer.received_bytes());
        sleep(1000 * MS);
        let (link_use, bytes) = (meter.link_use()?, transfer.received_bytes() - bytes);
        let cost = (started.elapsed() - (idle_time()? - idle)).as_nanos() as f64 / bytes as f64;
        let name = format!("{} {config}", control.name(setting)).trim().to_owned();
        figures.push((format!("shaping, {name}: instructions a byte"), cost));
        figures.push((format!("shaping, {name}: share of the rate"), link_use));
        costs.push(cost);
    }
    figures.push(("shaping: viplane's instructions over HTB's (< 1)".into(), costs[2] / costs[0]));
    Ok(figures)
}

pub fn ceilings(setting: Setting) -> Result<Figures> {
    let figure = |(megabits, span): (u64, Duration)| {
        let config = format!("[lanes.bulk]\nfloor = '0%'\nceiling = '{megabits}mbit'");
        let pair = Pair::new(Control::Viplane, Rate::mbit(10_000), setting, &config)?;
        let _transfer = Transfer::start(&pair.sender, &pair.receiver, BULK_PORT, 1)?;
        sleep((span / 4).max(200 * MS));
        let mut meter = LinkMeter::start(&pair.sender.netns, IFACE, Rate::mbit(megabits))?;
        sleep(span);
        Ok((
            format!("rate over a ceiling of {megabits} Mbit/s (0.995 to 1.005)"),
            meter.link_use()?,
        ))
    };
    // One packet more or less is at most a thousandth of each.
    let spans = [(1, 30_000), (10, 10_000), (100, 3000), (1000, 600), (1500, 400), (2000, 300)];
    spans.map(|(megabits, millis)| (megabits, millis * MS)).into_iter().map(figure).collect()
}

/// Of the guest's one CPU. /proc/stat rounds it to 10 ms.
fn idle_time() -> Result<Duration> {
    let timers = std::fs::read_to_string("/proc/timer_list")?;
    let line = timers.lines().find(|line| line.contains(".idle_sleeptime"));
    let nanos = line.and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
    Ok(Duration::from_nanos(nanos.context("/proc/timer_list has no idle time")?))
}

impl Control {
    fn name(self, Setting { in_guest, .. }: Setting) -> &'static str {
        match self {
            Self::Bare if in_guest => "fq",
            Self::Bare => "bare",
            Self::Htb => "HTB by hand",
            Self::Cake => "CAKE",
            Self::Viplane => "viplane",
            Self::Observing => "viplane observing",
        }
    }
}

impl Pair {
    fn new(control: Control, link: Rate, setting: Setting, more_config: &str) -> Result<Self> {
        let host = |end| {
            let (address, ipv6) =
                (Ipv4Addr::new(10, 77, 0, end).into(), Ipv6Addr::LOCALHOST.into());
            anyhow::Ok(Host { netns: Netns::new()?, address, ipv6 })
        };
        let (sender, receiver) = (host(1)?, host(2)?);
        let queues = "numtxqueues 1 numrxqueues 1";
        let peer = format!("peer name {IFACE} {queues} netns {}", receiver.netns.path());
        run_lines(&sender, &format!("ip link add {IFACE} {queues} type veth {peer}"))?;
        for (own, other) in [(&sender, &receiver), (&receiver, &sender)] {
            let (address, to, congestion) = (own.address, other.address, setting.congestion);
            run_lines(
                own,
                &format!(
                    "ip address add {address} dev {IFACE}
                     ip link set {IFACE} up
                     ip route add {to} dev {IFACE} congctl {congestion}"
                ),
            )?;
        }

        let rule = |lane, port| format!("[[rule]]\nlane = '{lane}'\nport = {port}\n");
        let config = format!("{more_config}\n{}{}", rule("bulk", BULK_PORT), rule("vip", VIP_PORT));
        let viplane =
            |flags| Daemon::configured(VIPLANE.as_ref(), &sender, Some(link), &config, flags);
        let mut daemon = None;
        match control {
            Control::Bare if setting.in_guest => drop(by_hand::fq(&sender)?),
            Control::Bare => {}
            Control::Htb => drop(by_hand::htb(&sender, link, false)?),
            Control::Cake => drop(by_hand::cake(&sender, link)?),
            Control::Viplane if setting.in_guest => daemon = Some(viplane(&["--shaper", "edt"])?),
            Control::Viplane => daemon = Some(viplane(&["--shaper", "htb"])?),
            Control::Observing => daemon = Some(viplane(&["--observe"])?),
        }
        Ok(Self { daemon, sender, receiver })
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        self.daemon.as_mut().map_or(Ok(()), |daemon| daemon.signal(signal))
    }

    /// Bytes or datagrams a nanosecond. A daemon runs in its own turn alone, and so slows no peer.
    fn take_turn(&mut self, load: Load) -> Result<f64> {
        self.signal(Signal::SIGCONT)?;
        sleep(30 * MS);
        let rate = match load {
            Load::Bulk => self.stream(BULK_PORT),
            Load::Vip => self.stream(VIP_PORT),
            Load::Datagrams => self.flood(),
        };
        self.signal(Signal::SIGSTOP)?;
        rate
    }

    /// In writes of 128 KB.
    fn stream(&self, port: u16) -> Result<f64> {
        let transfer = Transfer::start(&self.sender, &self.receiver, port, 1)?;
        sleep(TURN / 4);
        let (before, started) = (transfer.received_bytes(), Instant::now());
        sleep(TURN);
        Ok((transfer.received_bytes() - before) as f64 / started.elapsed().as_nanos() as f64)
    }

    /// Counts what reaches the receiver, whose socket is left to overflow.
    fn flood(&self) -> Result<f64> {
        let bind =
            |host: &Host, port| host.netns.enter(|| Ok(UdpSocket::bind((host.address, port))?));
        let (sink, source) = (bind(&self.receiver, BULK_PORT)?, bind(&self.sender, 0)?);
        source.connect(sink.local_addr()?)?;
        let (before, started) = (self.received_packets()?, Instant::now());
        while started.elapsed() < TURN / 2 {
            (0..64).try_for_each(|_| source.send(&[0; 64]).map(drop))?;
        }
        let nanos = started.elapsed().as_nanos() as f64;
        let packets = self.received_packets()? - before;
        ensure!(packets > 0, "no datagram arrived");
        Ok(packets as f64 / nanos)
    }

    fn received_packets(&self) -> Result<u64> {
        let path = format!("/sys/class/net/{IFACE}/statistics/rx_packets");
        self.receiver.netns.with_sysfs(|| Ok(std::fs::read_to_string(path)?.trim().parse()?))
    }
}
