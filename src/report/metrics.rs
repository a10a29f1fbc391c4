//! The status as Prometheus metrics.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::stats::LaneStats;
use super::{DeviceStatus, Fabric, PathStatus, Status};
use crate::policy::{Direction, Lane, Rate};
use crate::rdma::PortReport;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Series = Vec<(Labels, f64)>;

pub fn render(status: Status) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::with_prefix("viplane"), String::new());
    registry.register_collector(Box::new(status));
    text::encode(&mut page, &registry).map(|()| page)
}

fn bytes_per_second(rate: Rate) -> f64 {
    rate.bps() as f64 / 8.0
}

impl Status {
    fn per_device(&self, series: impl Fn(&DeviceStatus) -> Series) -> Series {
        let labelled = |device: &DeviceStatus| {
            let iface = ("iface", device.port.iface.clone());
            series(device)
                .into_iter()
                .map(move |(labels, value)| ([vec![iface.clone()], labels].concat(), value))
        };
        self.devices.iter().flat_map(labelled).collect()
    }

    fn of_devices(&self, value: impl Fn(&DeviceStatus) -> Option<f64>) -> Series {
        self.per_device(|device| {
            value(device).map(|value| (Labels::new(), value)).into_iter().collect()
        })
    }

    fn of_directions(&self, value: impl Fn(&DeviceStatus, Direction) -> Option<f64>) -> Series {
        let one = |device: &DeviceStatus, way: Direction| {
            Some((vec![("direction", way.name().into())], value(device, way)?))
        };
        self.per_device(|device| {
            Direction::ALL.into_iter().filter_map(|way| one(device, way)).collect()
        })
    }

    fn of_lanes(&self, ways: &[Direction], value: fn(&LaneStats) -> f64) -> Series {
        self.per_device(|device| {
            let one = |(way, lane): (Direction, Lane)| {
                let labels = vec![("direction", way.name().into()), ("lane", lane.name().into())];
                (labels, value(&device.traffic.lanes(way)[lane]))
            };
            ways.iter().flat_map(|&way| Lane::ALL.map(|lane| (way, lane))).map(one).collect()
        })
    }

    fn of_paths(&self, value: fn(Fabric) -> Option<f64>) -> Series {
        let one = |path: &PathStatus, way: Direction| {
            let labels = vec![("direction", way.name().into()), ("tier", path.tier.to_string())];
            Some((labels, value(path.fabric[way])?))
        };
        self.per_device(|device| {
            device
                .paths
                .iter()
                .flat_map(|path| Direction::ALL.map(|way| one(path, way)))
                .flatten()
                .collect()
        })
    }

    /// `counts` gives what a port has sent, then what it has received.
    fn of_rdma(&self, counts: fn(&PortReport) -> [Option<u64>; 2]) -> Series {
        let both = |port: &PortReport| {
            let labels = Direction::ALL
                .map(|way| vec![("port", port.name.clone()), ("direction", way.name().into())]);
            labels
                .into_iter()
                .zip(counts(port))
                .filter_map(|(labels, count)| Some((labels, count? as f64)))
        };
        self.rdma.iter().flat_map(both).collect()
    }

    #[rustfmt::skip]
    fn families(&self) -> Vec<(&'static str, MetricType, &'static str, Series)> {
        let one = |value: f64| vec![(Labels::new(), value)];
        let (both, out) = (&Direction::ALL[..], &[Direction::Egress][..]);
        let build = vec![("version", self.version.clone()), ("config_hash", self.config_hash.clone())];
        let flows = Lane::ALL.map(|lane| (vec![("lane", lane.name().into())], self.flows[lane] as f64));
        let unusual = |device: &DeviceStatus| {
            let counts = device.traffic.counters.by_name().chain([("qdisc_dropped", device.traffic.qdisc_dropped)]);
            counts.map(|(kind, count)| (vec![("kind", kind.into())], count as f64)).collect()
        };
        vec![
            ("build_info", Gauge, "Always 1", vec![(build, 1.0)]),
            ("paused", Gauge, "Whether shaping is paused", one(self.paused.into())),
            ("observing", Gauge, "Whether it was told only to observe", one(self.observe.into())),
            ("devices", Gauge, "Devices that it manages", one(self.devices.len() as f64)),
            ("rules", Gauge, "Rules in force", one(self.rules as f64)),
            ("flows", Gauge, "Open flows", flows.into()),
            ("shaping", Gauge, "Whether the device is being shaped", self.of_devices(|device| Some(device.shaping.into()))),
            ("shadowed", Gauge, "Whether another program keeps packets from ours", self.of_devices(|device| Some(device.shadowed.into()))),
            ("link_rate_bytes_per_second", Gauge, "The stated rate, else the estimate", self.of_devices(|device| device.link.link_rate_bps.map(bytes_per_second))),
            ("capacity_bytes_per_second", Gauge, "What the fabric is thought to give", self.of_directions(|device, way| device.traffic.fabric[way].capacity_bps.map(bytes_per_second))),
            ("fabric_queue_seconds", Gauge, "The fabric's queueing delay, without ours", self.of_directions(|device, way| Some(device.traffic.fabric[way].queue_ms / 1e3))),
            ("delay_seconds", Gauge, "The mean delay that we add to a packet", self.of_lanes(out, |lane| lane.delay_ms / 1e3)),
            ("step_seconds", Gauge, "The job's step time", self.of_devices(|device| Some(device.traffic.job.step_ms? / 1e3))),
            ("forecast_confidence_ratio", Gauge, "How well like bursts fitted the forecast", self.of_devices(|device| Some(device.next_burst?.confidence))),
            ("jobs", Gauge, "Jobs that hints have told of", one(self.jobs.len() as f64)),
            ("unresolved_names", Gauge, "Names in the topology that have no address", self.topology.iter().flat_map(|topology| one(topology.unresolved as f64)).collect()),
            ("path_capacity_bytes_per_second", Gauge, "What an uplink is thought to give", self.of_paths(|fabric| fabric.capacity_bps.map(bytes_per_second))),
            ("path_queue_seconds", Gauge, "The queueing delay beyond an uplink, without ours", self.of_paths(|fabric| Some(fabric.queue_ms / 1e3))),
            ("rdma_bytes", Counter, "An RDMA port's bytes", self.of_rdma(|port| [port.sent_bytes, port.received_bytes])),
            ("rdma_packets", Counter, "An RDMA port's packets", self.of_rdma(|port| [port.sent_packets, port.received_packets])),
            ("rdma_congestion_notifications", Counter, "An RDMA port's CNPs", self.of_rdma(|port| [port.cnps_sent, port.cnps_received])),
            ("rdma_marked_packets", Counter, "RDMA packets that arrived marked with ECN", self.of_rdma(|port| [None, port.ecn_marked])),
            ("rdma_pause_frames", Counter, "Pause frames on an RDMA port's link", self.of_rdma(|port| [port.pause_frames_sent, port.pause_frames_received])),
            ("bursts", Counter, "Vip bursts sent", self.of_devices(|device| Some(device.bursts as f64))),
            ("bytes", Counter, "Bytes on the wire", self.of_lanes(both, |lane| lane.bytes as f64)),
            ("packets", Counter, "Packets, with a GSO packet as one", self.of_lanes(both, |lane| lane.packets as f64)),
            ("dropped_packets", Counter, "Packets that we dropped", self.of_lanes(out, |lane| lane.dropped as f64)),
            ("marked_packets", Counter, "Packets that we marked with ECN", self.of_lanes(out, |lane| lane.ecn_marked as f64)),
            ("lowered_windows", Counter, "ACKs whose window we lowered", self.of_lanes(both, |lane| lane.windows_lowered as f64)),
            ("losses", Counter, "Retransmissions, or holes in what arrived", self.of_lanes(both, |lane| lane.losses as f64)),
            ("unusual_packets", Counter, "Packets that took an unusual path", self.per_device(unusual)),
        ]
    }
}

impl Collector for Status {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, kind, help, series) in self.families() {
            let mut family = page.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in &series {
                let mut one = family.encode_family(labels)?;
                match kind {
                    Counter => one.encode_counter::<NoLabelSet, f64, f64>(value, None)?,
                    _ => one.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
