//! Reads RDMA's counters on a thread of its own, since each reading may wait for firmware.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::flow_watch::repeat;
use super::locked;
use super::service::Service;
use crate::policy::{PerDirection, Rate};
use crate::rdma::{Meter, PortReport};
use crate::report::Warning;

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A reading that hangs must not leave bulk held for good.
const LOAD_LAPSES: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RdmaWatch {
    pub ports: Mutex<Vec<PortReport>>,
    /// By device, with the time until which each holds.
    loads: Mutex<HashMap<String, (PerDirection<Rate>, Instant)>>,
}

impl RdmaWatch {
    pub fn load_on(&self, iface: &str) -> PerDirection<Rate> {
        let load = locked(&self.loads).get(iface).copied();
        load.filter(|&(_, until)| Instant::now() < until)
            .map(|(rates, _)| rates)
            .unwrap_or_default()
    }
}

pub fn run(service: &Service) {
    let (mut meter, mut last_reading) = (Meter::new(Path::new("/sys")), Instant::now());
    repeat(service, || {
        let (ports, surveyed) = (meter.survey(), Instant::now());
        let settings = service.rulebook.now().config.rdma.clone();
        let protects = settings.protect && ports.iter().any(|port| !port.is_software);
        *locked(&service.rdma.ports) = ports;
        if !protects {
            sleep(SURVEY_INTERVAL);
            return Ok(());
        }

        let ifaces: Vec<String> =
            locked(&service.devices).iter().map(|device| device.port.info.iface.clone()).collect();
        while surveyed.elapsed() < SURVEY_INTERVAL {
            let (bytes, now) = (meter.unseen_bytes(&ifaces, &settings), Instant::now());
            let elapsed = now - std::mem::replace(&mut last_reading, now);
            let load = |(iface, bytes): (String, PerDirection<u64>)| {
                let rates = PerDirection::from_fn(|way| Rate::of(bytes[way], elapsed));
                (iface, (rates, now + settings.interval + LOAD_LAPSES))
            };
            *locked(&service.rdma.loads) = bytes.into_iter().map(load).collect();
            sleep(settings.interval);
        }
        for problem in meter.problems() {
            service.output.warn(Warning::RdmaUncounted, None, problem);
        }
        Ok(())
    });
}
