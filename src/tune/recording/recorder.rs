//! Follows a daemon's events for the bursts, and asks for its status for the rest.

use std::collections::HashMap;
use std::io::{BufRead, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use serde::Deserialize;

use super::host::HostMeter;
use super::{BurstLine, Envelope, HostLine, Line, SettingsLine, TrafficLine, VERSION, WayLine};
use crate::daemon::socket::{self, Request};
use crate::failure::Kind;
use crate::policy::{Direction, PerDirection};
use crate::report::{Status, millis};

const INTERVAL: Duration = Duration::from_millis(500);
/// Beyond this the daemon drops events, and says so.
const WAITING_EVENTS: usize = 8192;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Heard {
    Burst {
        time: String,
        iface: String,
        direction: Direction,
        bytes: u64,
        duration_ms: f64,
        age_ms: f64,
    },
    Warning {
        code: String,
    },
}

pub struct Ending {
    pub length: Duration,
    pub bursts: u64,
    /// Why the daemon could not be followed to the end.
    pub lost_daemon: Option<anyhow::Error>,
}

pub struct Recorder<'a> {
    run_dir: &'a Path,
    events: Receiver<Heard>,
    began: Instant,
    host: HostMeter,
    last: (Duration, Status),
    settings: HashMap<String, SettingsLine>,
}

impl<'a> Recorder<'a> {
    pub fn connect(run_dir: &'a Path) -> Result<Self> {
        let (host, status) = (HostMeter::start(), socket::status(run_dir)?);
        let began = Instant::now();
        if status.tuning.is_none() {
            let problem = format!("viplane {} does not tell its settings", status.version);
            return Err(Kind::Unavailable.error(problem + ": restart it with this version"));
        }
        let (_, daemon) = socket::converse(run_dir, &Request::Events)?;
        daemon.get_ref().set_read_timeout(None)?;
        let (sender, events) = bounded(WAITING_EVENTS);
        std::thread::spawn(move || {
            let lines = daemon.lines().map_while(Result::ok);
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|e| sender.send(e))
        });
        let last = (Duration::ZERO, status);
        Ok(Self { run_dir, events, began, host, last, settings: HashMap::new() })
    }

    /// `go_on` is told how much has been recorded. All but the last interval survives a kill.
    pub fn run(
        mut self,
        output: impl Write,
        duration: Duration,
        mut go_on: impl FnMut(Duration) -> bool,
    ) -> Result<Ending> {
        let mut output = BufWriter::new(output);
        let mut lines = vec![Line::Start {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            host: nix::unistd::gethostname()?.to_string_lossy().into(),
            version: self.last.1.version.clone(),
        }];
        self.note_settings(&mut lines);

        let (mut bursts, mut lost_daemon) = (0, None);
        loop {
            for line in lines.drain(..) {
                bursts += u64::from(matches!(line, Line::Burst(_)));
                serde_json::to_writer(&mut output, &Envelope { v: VERSION, line: &line })?;
                output.write_all(b"\n")?;
            }
            output.flush()?;
            let length = self.last.0;
            if lost_daemon.is_some() || length >= duration || !go_on(length) {
                return Ok(Ending { length, bursts, lost_daemon });
            }
            let until = duration.min(length + INTERVAL);
            lost_daemon = self.listen(until, &mut lines).and_then(|()| self.ask(&mut lines)).err();
        }
    }

    fn listen(&self, until: Duration, lines: &mut Vec<Line>) -> Result<()> {
        while self.began.elapsed() < until {
            match self.events.recv_deadline(self.began + until) {
                Ok(Heard::Burst { time, iface, direction, bytes, duration_ms, age_ms }) => {
                    // Only the event's way here is on the wall clock, which may be stepped.
                    let told = humantime::parse_rfc3339(&time).context("an event has no time")?;
                    let at =
                        self.began.elapsed().saturating_sub(told.elapsed().unwrap_or_default());
                    let at_ms = ((millis(at) - age_ms) * 1000.0).round() / 1000.0;
                    let burst = BurstLine { at_ms, iface, direction, duration_ms, bytes };
                    lines.extend((at_ms >= 0.0).then_some(Line::Burst(burst)));
                }
                Ok(Heard::Warning { code }) if code == "events_dropped" => {
                    lines.push(Line::Gap { at_ms: millis(self.began.elapsed()) });
                }
                Ok(Heard::Warning { .. }) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Kind::Unavailable.error("viplane has stopped"));
                }
            }
        }
        Ok(())
    }

    fn ask(&mut self, lines: &mut Vec<Line>) -> Result<()> {
        let status = socket::status(self.run_dir)?;
        let (then, earlier) = std::mem::replace(&mut self.last, (self.began.elapsed(), status));
        let (now, Status { devices, flows, bulk_rtt_ms, .. }) = &self.last;
        let (at_ms, interval_ms) = (millis(*now), millis(*now - then));

        for device in devices {
            let mut before = earlier.devices.iter();
            let Some(before) = before.find(|it| it.port.ifindex == device.port.ifindex) else {
                continue;
            };
            lines.push(Line::Traffic(Box::new(TrafficLine {
                at_ms,
                iface: device.port.iface.clone(),
                interval_ms,
                flows: *flows,
                bulk_rtt_ms: *bulk_rtt_ms,
                ways: PerDirection::from_fn(|way| WayLine::between(before, device, way)),
            })));
        }
        let counts = self.host.since_last();
        lines.push(Line::Host(Box::new(HostLine { at_ms, interval_ms, counts })));
        self.note_settings(lines);
        Ok(())
    }

    fn note_settings(&mut self, lines: &mut Vec<Line>) {
        let (now, status) = &self.last;
        for device in &status.devices {
            let iface = device.port.iface.clone();
            let settings = SettingsLine::of(device, status);
            if self.settings.insert(iface.clone(), settings) != Some(settings) {
                lines.push(Line::Settings { at_ms: millis(*now), iface, settings });
            }
        }
    }
}
