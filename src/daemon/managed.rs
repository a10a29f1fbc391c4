//! One device with its controller: observe, decide, apply, report.

use std::time::Duration;

use anyhow::Result;

use super::health::Health;
use super::output::Output;
use crate::control::{Burst, Controller, Decision, Forecast, Plan, Settings, Time};
use crate::datapath::{Port, ShaperKind, Totals};
use crate::host::Netlink;
use crate::policy::{Config, Direction, Lane, PerDirection, PerLane, Rate};
use crate::report::{
    BurstForecast, DeviceStatus, Event, JobStats, LinkRate, NextBurst, ReadyDevice, Traffic,
    Warning, millis,
};

const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);
const FORECAST_LAPSES: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Managed {
    pub port: Port,
    controllers: PerDirection<Controller>,
    stated: LinkRate,
    decisions: PerDirection<Option<Decision>>,
    bursts: u64,
    pub health: Health,
    paused: bool,
    failing: bool,
    /// The kernel's fallback follows the settings and the estimate.
    fallback_is_stale: bool,
    last_fallback: Time,
    stats_interval: Duration,
    last_stats: (Time, Totals),
    traffic: Traffic,
}

fn settings(port: &Port, config: &Config, link: LinkRate, direction: Direction) -> Settings {
    Settings {
        direction,
        link_rate: link.link_rate_bps,
        mtu: port.device().mtu,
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
            health: Health::default(),
            paused: false,
            failing: false,
            fallback_is_stale: false,
            last_fallback: now,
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
    pub fn tick(
        &mut self,
        netlink: &mut Netlink,
        output: &Output,
        paused: bool,
        now: Time,
    ) -> Duration {
        self.paused = paused;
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
        if now - self.last_fallback >= FALLBACK_INTERVAL {
            self.last_fallback = now;
            self.fallback_is_stale |= self.stated.link_rate_bps.is_none();
        }
        if self.health.is_broken {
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

        let rates = Traffic::between(&earlier, self.port.totals(), now - then, self.capacity());
        self.traffic = self.with_job(rates);
        let iface = &self.port.info.iface;
        output.emit(Event::LaneStats {
            iface: iface.clone(),
            link: self.link(),
            traffic: self.traffic.into(),
        });
    }

    fn with_job(&self, traffic: Traffic) -> Traffic {
        let job = JobStats::after(&self.traffic.job, self.controllers.egress.steps());
        Traffic { job, qdisc_dropped: self.health.qdisc_dropped, ..traffic }
    }

    fn capacity(&self) -> PerDirection<Option<Rate>> {
        PerDirection::from_fn(|way| self.controllers[way].capacity())
    }

    fn is_shaping(&self) -> bool {
        !self.paused && !self.health.is_broken && self.port.info.shaper != ShaperKind::None
    }

    pub fn link(&self) -> LinkRate {
        LinkRate { link_rate_bps: self.controllers.egress.link_rate(), ..self.stated }
    }

    pub fn stated_link(&self) -> LinkRate {
        self.stated
    }

    pub fn summary(&self) -> ReadyDevice {
        ReadyDevice { port: self.port.info.clone(), link: self.link(), mtu: self.port.device().mtu }
    }

    pub fn status(&self, now: Time) -> DeviceStatus {
        let next =
            self.controllers.egress.next_burst().filter(|next| now - next.start < FORECAST_LAPSES);
        let limits = self.controllers.egress.limits();
        DeviceStatus {
            port: self.port.info.clone(),
            shaping: self.is_shaping(),
            shadowed: self.health.is_shadowed,
            mtu: self.port.device().mtu,
            next_burst: next.map(|next| NextBurst {
                in_ms: millis(next.start - now) - millis(now - next.start),
                bytes: next.bytes,
                duration_ms: millis(next.duration),
                confidence: next.confidence,
            }),
            link: self.link(),
            floor_bps: PerLane::from_fn(|lane| limits[lane].floor),
            ceiling_bps: PerLane::from_fn(|lane| limits[lane].ceiling),
            bursts: self.bursts,
            decisions: PerDirection::from_fn(|way| {
                self.decisions[way].filter(|_| self.is_shaping())
            }),
            traffic: self
                .with_job(self.traffic.brought_up_to_date(self.port.totals(), self.capacity())),
        }
    }
}
