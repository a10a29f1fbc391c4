//! One device with its controller: observe, decide, apply, report.

use std::time::Duration;

use anyhow::Result;

use super::output::Output;
use crate::control::{Burst, Controller, Decision, Forecast, Plan, Settings, Time};
use crate::datapath::{Port, ShaperKind, Totals};
use crate::host::Netlink;
use crate::policy::{Config, Direction, Lane, PerDirection, PerLane, Rate};
use crate::report::{BurstForecast, DeviceStatus, Event, LinkRate, Traffic, Warning, millis};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Managed {
    pub port: Port,
    controllers: PerDirection<Controller>,
    stated: LinkRate,
    decisions: PerDirection<Option<Decision>>,
    bursts: u64,
    intact: bool,
    failing: bool,
    /// The kernel's fallback follows the settings and the estimate.
    fallback_is_stale: bool,
    last_check: Time,
    stats_interval: Duration,
    last_stats: (Time, Totals),
    traffic: Traffic,
}

fn settings(port: &Port, config: &Config, link: LinkRate, direction: Direction) -> Settings {
    Settings {
        direction,
        link_rate: link.link_rate_bps,
        mtu: port.mtu(),
        commits_packets: port.info.shaper == ShaperKind::Edt,
        lanes: config.lanes,
        tunables: config.tunables,
    }
}

impl Managed {
    pub fn new(
        port: Port,
        config: &Config,
        link: LinkRate,
        stats_interval: Duration,
        now: Time,
    ) -> Self {
        Self {
            controllers: PerDirection::from_fn(|way| {
                Controller::new(settings(&port, config, link, way))
            }),
            port,
            stated: link,
            decisions: PerDirection::default(),
            bursts: 0,
            intact: true,
            failing: false,
            fallback_is_stale: false,
            last_check: now,
            stats_interval,
            last_stats: (now, Totals::default()),
            traffic: Traffic::default(),
        }
    }

    pub fn reconfigure(&mut self, config: &Config, link: LinkRate) {
        for way in Direction::ALL {
            *self.controllers[way].settings_mut() = settings(&self.port, config, link, way);
        }
        self.stated = link;
        self.fallback_is_stale = true;
    }

    /// Returns when to tick again. If ticks keep failing, the lease runs out, which is safe.
    pub fn tick(&mut self, netlink: &mut Netlink, output: &Output, now: Time) -> Duration {
        let result = self.try_tick(netlink, output, now);
        if let Err(error) = &result
            && !self.failing
        {
            let iface = &self.port.info.iface;
            output.warn(
                Warning::ControlFailed,
                Some(iface),
                format!("cannot steer {iface}: {error:#}"),
            );
        }
        self.failing = result.is_err();
        result.unwrap_or(RETRY_AFTER)
    }

    fn try_tick(&mut self, netlink: &mut Netlink, output: &Output, now: Time) -> Result<Duration> {
        let samples = self.port.sample(netlink, now)?;
        let outcomes = PerDirection::from_fn(|way| self.controllers[way].step(&samples[way]));
        for direction in Direction::ALL {
            if let Some((burst, forecast)) = outcomes[direction].finished {
                self.bursts += u64::from(direction == Direction::Egress);
                output.emit(self.burst_event(direction, burst, forecast, now));
            }
        }
        if now - self.last_stats.0 >= self.stats_interval {
            self.report_stats(output, now);
        }
        if now - self.last_check >= CHECK_INTERVAL {
            self.last_check = now;
            self.fallback_is_stale |= self.stated.link_rate_bps.is_none();
            self.check_shaping(netlink, output)?;
        }
        if !self.intact {
            return Ok(RETRY_AFTER);
        }

        if self.fallback_is_stale {
            self.port.set_fallback(netlink, &self.fallback(), self.link().link_rate_bps)?;
            self.fallback_is_stale = false;
        }
        self.port.apply(netlink, &PerDirection::from_fn(|way| outcomes[way].plan.clone()), now)?;
        for direction in Direction::ALL {
            self.report_decision(output, direction, outcomes[direction].decision);
        }
        Ok(outcomes.egress.next_tick.min(outcomes.ingress.next_tick).min(self.stats_interval))
    }

    pub fn fallback(&self) -> PerDirection<Plan> {
        PerDirection::from_fn(|way| self.controllers[way].fallback())
    }

    fn report_decision(&mut self, output: &Output, direction: Direction, decision: Decision) {
        let last = self.decisions[direction];
        if self.is_shaping() && last.is_none_or(|last| decision.differs_from(&last)) {
            self.decisions[direction] = Some(decision);
            let iface = self.port.info.iface.clone();
            output.emit(Event::RateDecision { iface, direction, lane: Lane::Bulk, decision });
        }
    }

    fn burst_event(
        &self,
        direction: Direction,
        burst: Burst,
        forecast: Option<Forecast>,
        now: Time,
    ) -> Event {
        Event::Burst {
            iface: self.port.info.iface.clone(),
            direction,
            bytes: burst.bytes,
            duration_ms: millis(burst.duration()),
            age_ms: millis(now - burst.start),
            forecast: forecast.map(|forecast| BurstForecast {
                late_ms: millis(burst.start - forecast.start)
                    - millis(forecast.start - burst.start),
                bytes: forecast.bytes,
                duration_ms: millis(forecast.duration),
                confidence: (forecast.confidence * 100.0).round() / 100.0,
            }),
        }
    }

    fn report_stats(&mut self, output: &Output, now: Time) {
        let (then, earlier) = std::mem::replace(&mut self.last_stats, (now, *self.port.totals()));

        self.traffic = Traffic::between(&earlier, self.port.totals(), now - then, self.capacity());
        let iface = &self.port.info.iface;
        output.emit(Event::LaneStats {
            iface: iface.clone(),
            link: self.link(),
            traffic: self.traffic.into(),
        });
    }

    fn check_shaping(&mut self, netlink: &mut Netlink, output: &Output) -> Result<()> {
        let iface = &self.port.info.iface;
        let was_intact = std::mem::replace(&mut self.intact, self.port.is_shaping_intact(netlink)?);
        if was_intact && !self.intact {
            let message =
                format!("{iface} is no longer shaped: it is gone, or its qdiscs were replaced");
            output.warn(Warning::ShapingLost, Some(iface), message);
        }
        Ok(())
    }

    fn capacity(&self) -> PerDirection<Option<Rate>> {
        PerDirection::from_fn(|way| self.controllers[way].capacity())
    }

    fn is_shaping(&self) -> bool {
        self.intact && self.port.info.shaper != ShaperKind::None
    }

    pub fn link(&self) -> LinkRate {
        LinkRate { link_rate_bps: self.controllers.egress.link_rate(), ..self.stated }
    }

    pub fn status(&self) -> DeviceStatus {
        let limits = self.controllers.egress.limits();
        DeviceStatus {
            port: self.port.info.clone(),
            shaping: self.is_shaping(),
            link: self.link(),
            floor_bps: PerLane::from_fn(|lane| limits[lane].floor),
            ceiling_bps: PerLane::from_fn(|lane| limits[lane].ceiling),
            bursts: self.bursts,
            decisions: PerDirection::from_fn(|way| {
                self.decisions[way].filter(|_| self.is_shaping())
            }),
            traffic: self.traffic.brought_up_to_date(self.port.totals(), self.capacity()),
        }
    }
}
