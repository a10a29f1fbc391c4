//! Cuts a recording into passages: short runs of bursts with bulk traffic beside them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};

use super::simulator::Beat;
use crate::control::{Burst, Settings, Time};
use crate::datapath::ShaperKind;
use crate::policy::{Direction, Lane, LaneSettings, Lanes, PerLane, Rate, RateSpec, Tunables};
use crate::report::millis;
use crate::tune::recording::{BurstLine, Recording, SettingsLine, Spell, TrafficLine};

/// A passage has one of these: so many bursts or more, in so much time or more.
const LENGTHS: [(usize, Duration); 2] = [(8, Duration::from_secs(1)), (3, Duration::from_secs(4))];
/// The controller learns the rhythm from the bursts before a passage.
const LEAST_LEAD: usize = 5;
const LEAD: Duration = Duration::from_millis(500);
const MOST_BURSTS: usize = 2000;
const LONGEST: Duration = Duration::from_secs(300);
/// Below this share of the link, the other lanes are only chatter.
const BUSY: f64 = 0.01;
/// A collective that waits for its peer is silent for up to so many passes through the queue.
const QUEUES_IN_A_STALL: f64 = 4.0;
const LEAST_PASSAGES: usize = 6;
/// Of each half. More would not make the result surer, since each twin has only a few.
const KEPT: usize = 12;

/// What a recording and a replay both show.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    /// The mean, as the kernel times a burst.
    pub burst_ms: f64,
    pub bulk: Rate,
    pub queue_ms: f64,
    pub has_losses: bool,
}

#[derive(Clone, Debug)]
pub struct Passage {
    pub settings: Settings,
    pub capacity: Rate,
    pub base_rtt: Option<Duration>,
    pub flows: usize,
    /// A shorter silence lies within a collective.
    pub stall: Duration,
    pub lead: Vec<Beat>,
    pub beats: Vec<Beat>,
    pub seen: Seen,
}

/// One direction of one node's device.
#[derive(Clone, Debug)]
pub struct Subject {
    pub name: String,
    /// The config's, at the end of the recording.
    pub tuning: Tunables,
    pub training: Vec<Passage>,
    /// The later half, which neither the fit nor the search sees.
    pub held_out: Vec<Passage>,
}

/// Up to `count` of them, evenly spread.
pub fn spread<T>(all: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(all.len());
    (0..count).map(move |index| &all[(2 * index + 1) * all.len() / (2 * count)])
}

impl Subject {
    /// An error says what the recording lacks.
    pub fn all_in(recording: &Recording) -> Result<Vec<Self>> {
        let mut found = BTreeMap::<_, (Tunables, Vec<Passage>)>::new();
        for spell in &recording.spells {
            for way in Direction::ALL {
                let (tuning, passages) = (found.entry((&spell.iface, way.name())))
                    .or_insert((spell.settings.tuning, Vec::new()));
                if !spell.settings.on_trial {
                    *tuning = spell.settings.tuning;
                }
                passages.extend(Stream::of(spell, way).passages());
            }
        }
        let most = found.values().map(|(_, passages)| passages.len()).max().unwrap_or_default();
        if most < LEAST_PASSAGES {
            bail!("{} {}", recording.name, lack(recording, most));
        }
        found.retain(|_, (_, passages)| passages.len() >= LEAST_PASSAGES);
        let subjects = found.into_iter().map(|((iface, way), (tuning, passages))| {
            let (earlier, later) = passages.split_at(passages.len() / 2);
            let [training, held_out] =
                [earlier, later].map(|half| spread(half, KEPT).cloned().collect());
            Self { name: format!("{} {iface} {way}", recording.host), tuning, training, held_out }
        });
        Ok(subjects.collect())
    }
}

fn lack(recording: &Recording, passages: usize) -> String {
    let seconds = recording.length_ms / 1000.0;
    let shaped = || recording.spells.iter().filter(|spell| spell.settings.shaping);
    let bursts = shaped().map(|spell| spell.bursts.egress.len().max(spell.bursts.ingress.len()));
    let has_bulk = |line| Direction::ALL.into_iter().any(|way| is_busy(line, way));
    let least_seconds = LEAST_PASSAGES as f64 * LENGTHS[0].1.as_secs_f64();
    let least_bursts = LEAST_LEAD + LEAST_PASSAGES * LENGTHS[0].0;
    let too_short = format!(
        "is too short: its {seconds:.1} s give {passages} of the {LEAST_PASSAGES} passages that \
         are needed. Record {least_bursts} bursts or more, and over {least_seconds} s, with bulk \
         traffic beside them all the while"
    );
    if seconds < least_seconds {
        too_short
    } else if shaped().next().is_none() {
        "was made while viplane was paused or only observed: record while it shapes".into()
    } else if bursts.sum::<usize>() == 0 {
        "has no bursts: record while a job runs whose collectives are in the vip lane, which \
         `viplane flows` shows"
            .into()
    } else if !shaped().flat_map(|spell| &spell.traffic).any(has_bulk) {
        "has no bulk traffic, and without any the settings make no difference: record during a \
         checkpoint or a dataset read"
            .into()
    } else {
        too_short
    }
}

fn rate_of(lanes: &[Lane], line: &TrafficLine, way: Direction) -> Rate {
    let bytes = lanes.iter().map(|&lane| line.ways[way].lanes[lane].bytes).sum();
    Rate::of(bytes, duration(line.interval_ms)).min(Rate::MAX)
}

fn carried(line: &TrafficLine, way: Direction) -> Rate {
    rate_of(&Lane::ALL, line, way)
}

/// With no rate stated or estimated, what was carried is all that is known of the link.
fn capacity(line: &TrafficLine, way: Direction) -> Rate {
    line.ways[way].capacity_bps.unwrap_or(carried(line, way)).max(Rate::mbit(1))
}

fn is_busy(line: &TrafficLine, way: Direction) -> bool {
    rate_of(&Lane::YIELDING, line, way).share_of(capacity(line, way)) > BUSY
}

fn duration(millis: f64) -> Duration {
    Duration::from_secs_f64(millis.max(0.0) / 1000.0)
}

fn at_ms(time: Time) -> f64 {
    time.nanos() as f64 / 1e6
}

/// A queue splits a collective into several bursts. This puts them together again.
pub fn joined(bursts: impl Iterator<Item = Burst>, stall: Duration) -> Vec<Burst> {
    let mut whole: Vec<Burst> = Vec::new();
    for burst in bursts {
        match whole.last_mut().filter(|last| burst.start - last.end < stall) {
            Some(last) => {
                (last.end, last.bytes) =
                    (last.end.max(burst.end), last.bytes.saturating_add(burst.bytes));
            }
            None => whole.push(burst),
        }
    }
    whole
}

/// For each burst but the first.
fn beats(bursts: &[Burst]) -> Vec<Beat> {
    let beat = |pair: &[Burst]| Beat { gap: pair[1].start - pair[0].end, bytes: pair[1].bytes };
    bursts.windows(2).map(beat).collect()
}

/// One direction of a spell.
struct Stream<'a> {
    spell: &'a Spell,
    way: Direction,
    stall: Duration,
    base_rtt: Option<Duration>,
    bursts: Vec<Burst>,
}

impl<'a> Stream<'a> {
    fn of(spell: &'a Spell, way: Direction) -> Self {
        let busy = spell.traffic.iter().filter(|line| is_busy(line, way));
        let mut queues: Vec<f64> = busy.map(|line| line.ways[way].queue_ms).collect();
        queues.sort_by(f64::total_cmp);
        let queue = duration(queues.get(queues.len() / 2).copied().unwrap_or_default());
        let stall = spell.settings.tuning.burst_quiet + queue.mul_f64(QUEUES_IN_A_STALL);

        let burst = |line: &BurstLine| {
            let start = Time::default() + duration(line.at_ms);
            Burst { start, end: start + duration(line.duration_ms), bytes: line.bytes }
        };
        let bursts = joined(spell.bursts[way].iter().map(burst), stall);
        // The least, because a queue that never drains passes for part of the path.
        let base_rtt = spell.traffic.iter().filter_map(|line| line.bulk_rtt_ms.map(duration)).min();
        Self { spell, way, stall, base_rtt, bursts }
    }

    /// A passage runs from the end of one burst to the end of a later one.
    fn passages(&self) -> Vec<Passage> {
        let (bursts, mut passages, mut before) = (&self.bursts, Vec::new(), LEAST_LEAD);
        while self.spell.settings.shaping && before < bursts.len() {
            let is_enough = |&last: &usize| {
                let (count, span) = (last - before, bursts[last].end - bursts[before].end);
                count == MOST_BURSTS
                    || LENGTHS.iter().any(|least| count >= least.0 && span >= least.1)
            };
            let Some(last) = (before + 1..bursts.len()).find(is_enough) else { break };
            let found = self.passage(before, last);
            before += if found.is_some() { last - before } else { (last - before).div_ceil(4) };
            passages.extend(found);
        }
        passages
    }

    fn passage(&self, before: usize, last: usize) -> Option<Passage> {
        let &Self { spell, way, stall, base_rtt, ref bursts } = self;
        let (from, to) = (bursts[before].end, bursts[last].end);
        let line_at = |time| spell.traffic.partition_point(|line| line.at_ms < at_ms(time));
        let lines = spell.traffic.get(line_at(from)..=line_at(to))?;
        if to <= from || to - from > LONGEST || !lines.iter().all(|line| is_busy(line, way)) {
            return None;
        }

        let mean = |figure: &dyn Fn(&TrafficLine) -> f64| {
            lines.iter().map(figure).sum::<f64>() / lines.len() as f64
        };
        let mean_rate = |rate: fn(&TrafficLine, Direction) -> Rate| {
            Rate::from_bps(mean(&|line| rate(line, way).bps() as f64) as u64)
        };
        let (capacity, own) = (mean_rate(capacity), &bursts[before + 1..=last]);
        let vip_bytes = own.iter().fold(0, |sum, burst| burst.bytes.saturating_add(sum));
        let vip = Rate::of(vip_bytes, to - from);
        let lanes = || lines.iter().flat_map(|line| line.ways[way].lanes.values());
        let seen = Seen {
            burst_ms: millis(own.iter().map(Burst::duration).sum()) / own.len() as f64,
            // The lines do not end where the passage does, but the link is as full all through.
            bulk: mean_rate(carried).less(vip),
            queue_ms: mean(&|line| line.ways[way].queue_ms),
            has_losses: lanes().any(|lane| lane.losses > 0),
        };

        let in_lead = bursts.partition_point(|burst| burst.start < from.before(LEAD));
        let lead = in_lead.max(before.saturating_sub(MOST_BURSTS)).min(before - LEAST_LEAD);
        let is_possible = seen.burst_ms > 0.0 && vip > Rate::ZERO && vip < capacity.scaled(2.0);
        (is_possible && seen.bulk.share_of(capacity) > BUSY).then(|| Passage {
            settings: settings(&spell.settings, way),
            capacity,
            base_rtt,
            flows: (mean(&|line| line.flows.bulk as f64).round() as usize).clamp(1, 1 << 16),
            stall,
            lead: beats(&bursts[lead..=before]),
            beats: beats(&bursts[before..=last]),
            seen,
        })
    }
}

fn settings(line: &SettingsLine, direction: Direction) -> Settings {
    let lane = |lane: Lane| LaneSettings {
        floor: Some(RateSpec::Absolute(line.floor_bps[lane])),
        ceiling: line.ceiling_bps[lane].map(RateSpec::Absolute),
        dscp: None,
    };
    Settings {
        direction,
        link_rate: line.link_rate_bps,
        mtu: line.mtu,
        commits_packets: line.shaper == ShaperKind::Edt,
        lanes: Lanes(PerLane::from_fn(lane)),
        tunables: line.tuning,
    }
}
