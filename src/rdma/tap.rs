//! One count of RDMA bytes that no other includes, and the devices whose load it is.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::counters::{Dialect, prefix, rdma_bytes};
use super::odometer::Odometer;
use super::statistics::Statistics;
use super::sysfs::{Net, number};
use super::wiring::WiredPort;
use crate::host::RdmaPort;
use crate::policy::{Direction, PerDirection};

/// The headers, padding and checksums that the port counts for an IPoIB packet, rounded up.
const IPOIB_OVERHEAD_BYTES: u64 = 42;
/// Counters this slow cannot show a job's bursts.
const SLOW_REFRESH: Duration = Duration::from_millis(100);

enum Source {
    Port(PortFiles),
    /// A member of a bond, by its own statistics.
    Member(String),
    /// With the reason.
    Refused(&'static str),
}

struct PortFiles {
    bytes: PerDirection<Vec<PathBuf>>,
    unit: u64,
    refresh: Duration,
    /// The kernel's traffic that the port's counters include, each file with its unit.
    included: PerDirection<Vec<(PathBuf, u64)>>,
}

pub struct Tap {
    port: String,
    source: Source,
    /// The bytes are split evenly, and each share goes to the first of its devices that is managed.
    shares: Vec<Vec<String>>,
}

/// What one pass over the taps works with.
pub struct Reading<'a> {
    pub odometer: &'a mut Odometer,
    pub statistics: &'a mut Statistics,
    pub problems: &'a mut BTreeSet<String>,
    pub interval: Duration,
}

impl Tap {
    pub fn all(ports: &[WiredPort], net: &Net) -> Vec<Self> {
        let (mut taps, mut tapped_members) = (Vec::new(), BTreeSet::new());
        for WiredPort { port, carriers, counting_members } in ports {
            if !port.is_active || port.is_software {
                continue;
            }
            let mut add =
                |source, shares| taps.push(Self { port: port.name.clone(), source, shares });
            if counting_members.is_empty() {
                add(Source::of(port, net), shares(port, carriers, net));
            }
            for member in counting_members.iter().filter(|&member| tapped_members.insert(member)) {
                add(Source::Member(member.clone()), vec![vec![member.clone()]]);
            }
        }
        taps
    }

    /// The managed device for each share, where it has one.
    pub fn takers<'a>(&'a self, managed: &[String]) -> Vec<Option<&'a String>> {
        self.shares.iter().map(|share| share.iter().find(|one| managed.contains(one))).collect()
    }

    pub fn read(&self, direction: Direction, reading: &mut Reading) -> u64 {
        let (port, way) = (&self.port, prefix(direction));
        match &self.source {
            Source::Port(files) => files.read(port, direction, reading),
            Source::Member(member) => {
                let total = rdma_bytes(reading.statistics, member, direction);
                reading.odometer.step(&format!("{member} {way} rdma"), total).unwrap_or(0)
            }
            Source::Refused(reason) => {
                reading.problems.insert(format!("the RDMA port {port} is not protected: {reason}"));
                0
            }
        }
    }
}

fn shares(port: &RdmaPort, carriers: &[String], net: &Net) -> Vec<Vec<String>> {
    if carriers.len() > 1 {
        let active = carriers.iter().filter(|member| !net.is_idle_member(member));
        return active.map(|member| vec![member.clone()]).collect();
    }
    let partitions = port.neighbours.iter().filter(|_| port.is_infiniband);
    vec![carriers.iter().chain(partitions).chain(&port.physical_iface).cloned().collect()]
}

impl Source {
    fn of(port: &RdmaPort, net: &Net) -> Self {
        let Some(dialect) = Dialect::of(port) else {
            return Self::Refused("its driver has no byte counters that viplane knows");
        };
        if dialect.is_standard() && !port.is_infiniband && !port.is_of_family("mlx5") {
            return Self::Refused("its driver's counters may include the kernel's traffic");
        }
        let ipoib = |direction| {
            let files = |device: &String| {
                let file =
                    |what| net.file(device, &format!("statistics/{}_{what}", prefix(direction)));
                [(file("bytes"), 1), (file("packets"), IPOIB_OVERHEAD_BYTES)]
            };
            port.neighbours.iter().filter(|_| port.is_infiniband).flat_map(files).collect()
        };
        Self::Port(PortFiles {
            bytes: PerDirection::from_fn(|direction| dialect.byte_files(port, direction)),
            unit: dialect.unit,
            refresh: dialect.refresh(port),
            included: PerDirection::from_fn(ipoib),
        })
    }
}

impl PortFiles {
    fn read(&self, port: &str, direction: Direction, reading: &mut Reading) -> u64 {
        let Reading { odometer, problems, interval, .. } = reading;
        let mut complain = |what: &str| problems.insert(format!("the RDMA port {port} {what}"));
        if self.refresh >= SLOW_REFRESH && self.refresh > *interval {
            complain(&format!(
                "updates its counters only every {:?}, so viplane sees its mean rate and no bursts",
                self.refresh
            ));
        }
        let mut step = |file: &PathBuf, unit: u64| {
            let total = number(file);
            if total.is_none() {
                complain(&format!("is not protected while {} cannot be read", file.display()));
            }
            let step = odometer.step(&file.to_string_lossy(), total);
            if total == Some(u32::MAX.into()) && step == Some(0) {
                complain("is not protected: its 32-bit counters are full, and stay so until reset");
            }
            step.map(|step| step * unit)
        };
        let whole = self.bytes[direction].iter().filter_map(|file| step(file, self.unit)).sum();
        // Each is read even after one has failed, or it would lose its place.
        let included: Vec<Option<u64>> =
            self.included[direction].iter().map(|(file, unit)| step(file, *unit)).collect();

        let key = format!("{port} {}", prefix(direction));
        let included: Option<u64> = included.into_iter().sum();
        let bytes = included.map_or(0, |included| odometer.subtract(&key, whole, included));
        // A cache lasts through the last tick of its lifespan, and so into one more reading.
        let readings = self.refresh.as_micros() / interval.as_micros().max(1) + 1;
        odometer.spread(&key, bytes, readings as u64)
    }
}
