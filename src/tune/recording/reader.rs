//! Reads a recording back, and checks that its numbers could have been measured.

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::host::Counts;
use super::{BurstLine, Line, SettingsLine, TrafficLine, VERSION};
use crate::host::json_lines;
use crate::policy::{Direction, PerDirection, Rate};

const WHAT: &str = "a file from `viplane record`";
/// About a year.
const MAX_MILLIS: f64 = 3e10;
const MAX_BYTES: u64 = 1 << 50;
const MTUS: std::ops::RangeInclusive<u32> = 68..=65_536;
/// Counts of time, their units in a millisecond, and what was lacking.
const STRAINS: [(&str, f64, &str); 4] = [
    ("cpu_stalled_us", 1000.0, "CPU"),
    ("memory_stalled_us", 1000.0, "memory"),
    ("io_stalled_us", 1000.0, "disk"),
    ("tcp_memory_pressure_ms", 1.0, "TCP's memory"),
];
const STRAINED: f64 = 0.1;

#[derive(Debug, Default)]
pub struct Recording {
    /// The file's.
    pub name: String,
    pub host: String,
    pub length_ms: f64,
    pub spells: Vec<Spell>,
    /// The sums of the `host` lines.
    pub pressure: Counts,
    /// The numbers of the lines that were cut short.
    pub torn_lines: Vec<usize>,
}

/// A time in which one device kept its settings, and no burst was missed.
#[derive(Clone, Debug)]
pub struct Spell {
    pub iface: String,
    pub settings: SettingsLine,
    pub bursts: PerDirection<Vec<BurstLine>>,
    pub traffic: Vec<TrafficLine>,
}

#[derive(Default)]
struct Reader {
    recording: Recording,
    has_started: bool,
    /// Each device's latest spell.
    current: HashMap<String, usize>,
}

impl Recording {
    /// `name` is the input's, for errors.
    pub fn read(input: impl BufRead, name: &str) -> Result<Self> {
        let mut reader = Reader::default();
        let torn_lines = json_lines::read(input, name, WHAT, |line| reader.add(line))?;
        ensure!(reader.has_started, "{name} is empty: give {WHAT}");
        let mut recording = Self { name: name.into(), torn_lines, ..reader.recording };
        for spell in &mut recording.spells {
            spell.traffic.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
            spell.traffic.dedup_by_key(|line| line.at_ms);
            for way in Direction::ALL {
                spell.bursts[way].sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
                spell.bursts[way].dedup_by_key(|line| line.at_ms);
            }
        }
        Ok(recording)
    }

    /// A sentence on what the node was short of, other than the link.
    pub fn strain(&self) -> Option<String> {
        let short = STRAINS.iter().filter_map(|&(count, per_ms, what)| {
            let share = *self.pressure.get(count)? as f64 / per_ms / self.length_ms.max(1.0);
            (share > STRAINED).then(|| format!("{what} for {:.0}%", share.min(1.0) * 100.0))
        });
        let short = short.collect::<Vec<_>>().join(" and ");
        let host = &self.host;
        (!short.is_empty()).then(|| {
            format!("{host} was short of {short} of the time, which these settings do not change.")
        })
    }
}

fn check_times(times: impl IntoIterator<Item = f64>) -> Result<()> {
    let wrong = times.into_iter().find(|millis| !(0.0..MAX_MILLIS).contains(millis));
    wrong.map_or(Ok(()), |millis| bail!("{millis:?} ms is no time that was measured"))
}

fn check_bytes(bytes: u64) -> Result<()> {
    ensure!(bytes < MAX_BYTES, "{bytes} is no count that was measured");
    Ok(())
}

fn check_rates(rates: impl IntoIterator<Item = Rate>) -> Result<()> {
    let wrong = rates.into_iter().find(|rate| !(Rate::MIN..=Rate::MAX).contains(rate));
    wrong.map_or(Ok(()), |rate| bail!("{rate} is no link's rate"))
}

impl Reader {
    fn add(&mut self, line: Value) -> Result<()> {
        let is_start = line["type"] == "start";
        let version = &line["v"];
        ensure!(
            version == VERSION || !(is_start || self.has_started),
            "the recording has version {version}, and this viplane reads version {VERSION}: \
             tune with the viplane that recorded it, or record again with this one"
        );
        ensure!(is_start || self.has_started, "this is not the first line of {WHAT}");
        ensure!(
            !(is_start && self.has_started),
            "a second recording begins here: give each in a file of its own"
        );
        match serde_json::from_value(line)? {
            Line::Start { host, .. } => (self.recording.host, self.has_started) = (host, true),
            Line::Settings { iface, settings, .. } => self.change(iface, settings)?,
            Line::Burst(burst) => {
                check_times([burst.at_ms, burst.duration_ms])?;
                check_bytes(burst.bytes)?;
                // A device that has just come has bursts before its first settings.
                if let Some(&spell) = self.current.get(&burst.iface) {
                    self.recording.spells[spell].bursts[burst.direction].push(burst);
                }
            }
            Line::Traffic(traffic) => self.count(*traffic)?,
            Line::Host(host) => {
                check_times([host.at_ms])?;
                self.recording.length_ms = self.recording.length_ms.max(host.at_ms);
                for (name, count) in host.counts {
                    let sum = self.recording.pressure.entry(name).or_default();
                    *sum = sum.saturating_add(count);
                }
            }
            Line::Gap { .. } => {
                let mut spells: Vec<usize> = self.current.values().copied().collect();
                spells.sort();
                for spell in spells {
                    let Spell { iface, settings, .. } = &self.recording.spells[spell];
                    self.begin(iface.clone(), *settings);
                }
            }
            Line::Unknown => {}
        }
        Ok(())
    }

    fn begin(&mut self, iface: String, settings: SettingsLine) {
        let (bursts, traffic) = Default::default();
        self.current.insert(iface.clone(), self.recording.spells.len());
        self.recording.spells.push(Spell { iface, settings, bursts, traffic });
    }

    fn change(&mut self, iface: String, settings: SettingsLine) -> Result<()> {
        settings.tuning.check().map_err(|(_, problem)| anyhow!(problem))?;
        ensure!(MTUS.contains(&settings.mtu), "{} is no device's MTU", settings.mtu);
        check_rates(
            settings.ceiling_bps.values().chain([&settings.link_rate_bps]).flatten().copied(),
        )?;
        check_rates(settings.floor_bps.values().map(|floor| Rate::MIN.max(*floor)))?;

        // With no stated rate, floors and ceilings that are shares move with the estimate.
        let SettingsLine { floor_bps, ceiling_bps, .. } = settings;
        match self.current.get(&iface).map(|&spell| &mut self.recording.spells[spell].settings) {
            Some(old)
                if old.link_rate_bps.is_none()
                    && (SettingsLine { floor_bps, ceiling_bps, ..*old }) == settings =>
            {
                *old = settings
            }
            _ => self.begin(iface, settings),
        }
        Ok(())
    }

    fn count(&mut self, traffic: TrafficLine) -> Result<()> {
        check_times([traffic.at_ms, traffic.interval_ms].into_iter().chain(traffic.bulk_rtt_ms))?;
        for way in Direction::ALL.map(|way| &traffic.ways[way]) {
            check_rates(way.capacity_bps)?;
            check_times([way.queue_ms, way.lanes.bulk.delay_ms])?;
            way.lanes.values().try_for_each(|lane| check_bytes(lane.bytes.max(lane.losses)))?;
        }
        let spell = (self.current.get(&traffic.iface))
            .with_context(|| format!("no settings of {:?} come before this", traffic.iface))?;
        self.recording.length_ms = self.recording.length_ms.max(traffic.at_ms);
        self.recording.spells[*spell].traffic.push(traffic);
        Ok(())
    }
}
