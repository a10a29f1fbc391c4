//! One device with its controller: observe, decide, apply, report.

use std::time::Duration;

use anyhow::Result;

use super::decisions::Decisions;
use super::health::Health;
use super::output::Output;
use crate::control::context::{Directed, Director, Progress, Situation};
use crate::control::{Burst, Controller, Decision, Forecast, Plan, Settings, Time};
use crate::datapath::{Orders, Port, ShaperKind, Totals};
use crate::host::Netlink;
use crate::policy::{Config, Direction, MAX_JOBS, PerDirection, PerLane, Rate};
use crate::report::{
    BurstForecast, DeviceStatus, Event, Fabric, JobStats, LinkRate, NextBurst, PathStatus,
    ReadyDevice, Traffic, Warning, millis,
};

const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);
const FORECAST_LAPSES: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// What all devices share at one tick.
pub struct Tick<'a> {
    pub netlink: &'a mut Netlink,
    pub output: &'a Output,
    pub situation: &'a Situation,
    pub progress: &'a mut [Progress; MAX_JOBS],
    pub paused: bool,
    pub now: Time,
}

pub struct Managed {
    pub port: Port,
    directors: PerDirection<Director>,
    stated: LinkRate,
    decisions: PerDirection<Decisions>,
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

/// The two directions have the same paths and slices.
fn orders(directed: &PerDirection<Directed>) -> Orders {
    let plans =
        |path: usize| PerDirection::from_fn(|way| directed[way].paths[path].outcome.plan.clone());
    let slices = directed.egress.slices.iter().zip(&directed.ingress.slices);
    Orders {
        link: plans(0),
        uplinks: (1..directed.egress.paths.len()).map(plans).collect(),
        slices: slices
            .map(|(&(slice, egress), &(_, ingress))| (slice, PerDirection { egress, ingress }))
            .collect(),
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
            directors: PerDirection::from_fn(|way| {
                Director::new(settings(&port, config, link, way))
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
            *self.directors[way].settings_mut() = settings(&self.port, config, link, way);
        }
        self.stated = link;
        self.fallback_is_stale = true;
    }

    /// Returns when to tick again. If ticks keep failing, the lease runs out, which is safe.
    pub fn tick(&mut self, tick: &mut Tick<'_>, rdma: PerDirection<Rate>) -> Duration {
        self.paused = tick.paused;
        let (result, output) = (self.try_tick(tick, rdma), tick.output);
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

    fn try_tick(&mut self, tick: &mut Tick<'_>, rdma: PerDirection<Rate>) -> Result<Duration> {
        let &mut Tick { ref mut netlink, output, situation, now, .. } = tick;
        let (samples, mut details) = self.port.sample(netlink, &situation.slices(), now)?;
        let directed = PerDirection::from_fn(|way| {
            details[way].rdma = rdma[way];
            self.directors[way].step(&samples[way], &details[way], situation)
        });
        self.directors.egress.note_progress(&directed.egress, &details.egress, tick.progress);
        for direction in Direction::ALL {
            if let Some((burst, forecast)) = directed[direction].paths[0].outcome.finished {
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
        self.port.apply(netlink, orders(&directed), now)?;
        let next_tick = |way: Direction| directed[way].paths[0].outcome.next_tick;
        let next_tick =
            Direction::ALL.map(next_tick).into_iter().fold(self.stats_interval, Duration::min);
        if self.is_shaping() {
            for (way, directed) in
                Direction::ALL.into_iter().zip([directed.egress, directed.ingress])
            {
                self.decisions[way].report(
                    (&self.port.info.iface, way),
                    directed,
                    situation,
                    output,
                );
            }
        }
        // A whole number of ticks to a report, or it would come up to one of them late.
        Ok(self.stats_interval / self.stats_interval.div_duration_f64(next_tick).ceil() as u32)
    }

    fn controller(&self, direction: Direction) -> &Controller {
        self.directors[direction].link()
    }

    pub fn fallback(&self) -> PerDirection<Plan> {
        PerDirection::from_fn(|way| self.controller(way).fallback())
    }

    /// The most that bulk could send to a tier.
    pub fn reach(&self, tier: u8) -> Option<Rate> {
        self.directors.egress.reach(tier)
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
        let job = JobStats::after(&self.traffic.job, self.directors.egress.link().steps());
        Traffic { job, qdisc_dropped: self.health.qdisc_dropped, ..traffic }
    }

    fn capacity(&self) -> PerDirection<Option<Rate>> {
        PerDirection::from_fn(|way| self.controller(way).capacity())
    }

    fn is_shaping(&self) -> bool {
        !self.paused && !self.health.is_broken && self.port.info.shaper != ShaperKind::None
    }

    pub fn link(&self) -> LinkRate {
        LinkRate { link_rate_bps: self.directors.egress.link().link_rate(), ..self.stated }
    }

    pub fn stated_link(&self) -> LinkRate {
        self.stated
    }

    pub fn summary(&self) -> ReadyDevice {
        ReadyDevice { port: self.port.info.clone(), link: self.link(), mtu: self.port.device().mtu }
    }

    fn decisions_on(&self, tier: u8) -> PerDirection<Option<Decision>> {
        PerDirection::from_fn(|way| self.decisions[way].of_path(tier).filter(|_| self.is_shaping()))
    }

    fn paths(&self) -> Vec<PathStatus> {
        let fabric = |path: &Controller| Fabric {
            capacity_bps: path.capacity(),
            queue_ms: millis(path.fabric_queue()),
        };
        let status =
            |((tier, out), (_, into)): ((u8, &Controller), (u8, &Controller))| PathStatus {
                tier,
                link_rate_bps: out.link_rate(),
                fabric: PerDirection { egress: fabric(out), ingress: fabric(into) },
                decisions: self.decisions_on(tier),
            };
        self.directors.egress.uplinks().zip(self.directors.ingress.uplinks()).map(status).collect()
    }

    pub fn status(&self, now: Time) -> DeviceStatus {
        let next = self
            .directors
            .egress
            .link()
            .next_burst()
            .filter(|next| now - next.start < FORECAST_LAPSES);
        let limits = self.directors.egress.link().limits();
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
            decisions: self.decisions_on(0),
            paths: self.paths(),
            traffic: self
                .with_job(self.traffic.brought_up_to_date(self.port.totals(), self.capacity())),
        }
    }
}
