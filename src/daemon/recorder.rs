//! Turns the statistics in the event stream into the history's records.

use std::collections::HashMap;
use std::path::PathBuf;

use super::output::Subscription;
use super::service::Service;
use super::{VERSION, now};
use crate::history::{Stamp, Tally, Writer};
use crate::report::{Event, Warning};

pub fn run(service: &Service, events: Subscription, folder: PathBuf) {
    let (mut writer, mut tallies, mut was_failing) =
        (Writer::new(folder), HashMap::<String, Tally>::new(), false);
    for stamped in events {
        let (iface, traffic) = match &stamped.event {
            Event::LaneStats { iface, traffic, .. } => (iface, traffic),
            Event::DeviceRemoved { iface, .. } => {
                tallies.remove(iface);
                continue;
            }
            _ => continue,
        };
        let config = service.rulebook.now().config;
        let tally = tallies.entry(iface.clone()).or_default();
        tally.add(traffic, service.off_switch.is_off(now()));
        if tally.span() < config.history.interval {
            continue;
        }
        let record = tally.close(Stamp {
            time: humantime::format_rfc3339_millis(stamped.time).to_string(),
            host: service.output.host.to_string(),
            version: VERSION.into(),
            config_hash: format!("{:08x}", config.hash),
            iface: iface.clone(),
        });
        let written = if config.history.enabled {
            writer.append(&record, config.history.max_size)
        } else {
            Ok(())
        };
        if let (false, Err(error)) =
            (std::mem::replace(&mut was_failing, written.is_err()), written)
        {
            service.output.warn(Warning::HistoryFailed, None, format!("{error:#}"));
        }
    }
}
