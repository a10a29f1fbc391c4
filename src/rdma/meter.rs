//! Reads the RDMA ports: everything now and then, and the bytes often.
//!
//! A survey finds the ports and works out their taps, which are counts that share no byte with one
//! another or with viplane's programs. A reading then touches only the taps of managed devices.
//! Both wait for the card's firmware, and ethtool for the kernel's RTNL lock, so neither belongs
//! in the control loop.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::odometer::Odometer;
use super::statistics::{Ethtool, Statistics, StatisticsSource};
use super::sysfs::Net;
use super::tap::{Reading, Tap};
use super::wiring::wire;
use super::{PortReport, RdmaSettings, priority};
use crate::host::RdmaPort;
use crate::policy::{Direction, PerDirection};

/// Readings are at most a second apart, so after this many surveys without one they have stopped.
const SURVEYS_BETWEEN_READINGS: u32 = 3;

pub struct Meter {
    sysfs: PathBuf,
    statistics: Statistics,
    /// `None` until the first survey.
    taps: Option<Vec<Tap>>,
    /// Whether a device counts by priority, as found since the last survey.
    counts_priorities: HashMap<String, bool>,
    odometer: Odometer,
    surveys_since_reading: u32,
    problems: BTreeSet<String>,
    told: BTreeSet<String>,
}

impl Meter {
    pub fn new(sysfs: &Path) -> Self {
        Self::with_statistics(sysfs, Ethtool)
    }

    pub fn with_statistics(sysfs: &Path, source: impl StatisticsSource + 'static) -> Self {
        Self {
            sysfs: sysfs.into(),
            statistics: Statistics::new(Box::new(source)),
            taps: None,
            counts_priorities: HashMap::new(),
            odometer: Odometer::default(),
            surveys_since_reading: 0,
            problems: BTreeSet::new(),
            told: BTreeSet::new(),
        }
    }

    /// Finds the ports again, and reads all their counters. For about once a second.
    pub fn survey(&mut self) -> Vec<PortReport> {
        self.surveys_since_reading = self.surveys_since_reading.saturating_add(1);
        if self.surveys_since_reading >= SURVEYS_BETWEEN_READINGS {
            self.odometer = Odometer::default();
        }
        self.statistics.expire_names();
        self.counts_priorities.clear();
        let net = Net::under(&self.sysfs);
        let ports = wire(&RdmaPort::under(&self.sysfs), &net, &mut self.statistics);
        self.taps = Some(Tap::all(&ports, &net));
        ports.iter().map(|port| PortReport::read(port, &net, &mut self.statistics)).collect()
    }

    /// For each of these lowest-level devices, the RDMA bytes since the last call that viplane's
    /// programs did not see. For once in each `settings.interval`, while `settings.protect` is on.
    pub fn unseen_bytes(
        &mut self,
        devices: &[String],
        settings: &RdmaSettings,
    ) -> HashMap<String, PerDirection<u64>> {
        if self.taps.is_none() {
            self.survey();
        }
        self.surveys_since_reading = 0;
        self.statistics.expire();
        self.odometer.begin_reading();
        let mut reading = Reading {
            odometer: &mut self.odometer,
            statistics: &mut self.statistics,
            problems: &mut self.problems,
            interval: settings.interval,
        };

        let mut loads = read_taps(self.taps.as_deref().unwrap_or_default(), devices, &mut reading);
        if loads.is_empty() && !devices.is_empty() {
            let idle = "no managed device shares an active port of RDMA hardware, so [rdma] protect has no effect";
            reading.problems.insert(idle.into());
        }
        for (device, load) in loads.iter_mut().filter(|_| !settings.priority.is_empty()) {
            let counts = self.counts_priorities.entry(device.clone()).or_insert_with(|| {
                !Net::under(&self.sysfs).is_virtual_function(device)
                    && priority::is_counted(reading.statistics, device)
            });
            if *counts {
                *load = PerDirection::from_fn(|way| {
                    load[way].min(priority::most_bytes(
                        device,
                        &settings.priority,
                        way,
                        &mut reading,
                    ))
                });
            } else {
                reading.problems.insert(format!(
                    "{device} has no usable counters for each priority, so all of its RDMA bytes are protected"
                ));
            }
        }
        for device in devices {
            loads.entry(device.clone()).or_default();
        }
        loads
    }

    /// What `unseen_bytes` has met since the last call. No sentence is given twice.
    pub fn problems(&mut self) -> Vec<String> {
        let met = std::mem::take(&mut self.problems);
        met.into_iter().filter(|problem| self.told.insert(problem.clone())).collect()
    }
}

/// Has an entry for each managed device that a tap leads to.
fn read_taps(
    taps: &[Tap],
    managed: &[String],
    reading: &mut Reading,
) -> HashMap<String, PerDirection<u64>> {
    let mut loads = HashMap::<String, PerDirection<u64>>::new();
    for tap in taps {
        let takers = tap.takers(managed);
        if takers.iter().all(Option::is_none) {
            continue;
        }
        for direction in Direction::ALL {
            let (bytes, shares) = (tap.read(direction, reading), takers.len() as u64);
            for (share, taker) in (0..).zip(&takers) {
                if let Some(device) = *taker {
                    let odd_byte = u64::from(share < bytes % shares);
                    loads.entry(device.clone()).or_default()[direction] +=
                        bytes / shares + odd_byte;
                }
            }
        }
    }
    loads
}
