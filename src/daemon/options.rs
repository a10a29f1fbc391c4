//! The flags of `viplane run`, and how they combine with the config.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::datapath::{Feature, Features, PortOptions, Qdiscs};
use crate::failure::Kind;
use crate::host::{Device, Netlink, Selection, cgroup, qdisc};
use crate::policy::{Config, MetricsAddress, Rate, ShaperChoice, XdpChoice};
use crate::report::{LinkRate, RateSource};

pub const DEFAULT_CONFIG: &str = "/etc/viplane/viplane.toml";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// A device to manage, or a pattern such as 'eth*'; repeat it for several [default: the default route's]
    #[arg(long, value_name = "IF")]
    iface: Vec<String>,
    /// The link's rate, such as 100gbit [default: the device's speed, else an estimate]
    #[arg(long, value_name = "RATE", allow_hyphen_values = true)]
    link_rate: Option<Rate>,
    /// The config file [default: /etc/viplane/viplane.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How packets are delayed [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    shaper: Option<ShaperChoice>,
    /// Where arriving packets are classified [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    xdp: Option<XdpChoice>,
    /// Classify and report, but change no packet and no qdisc
    #[arg(long)]
    observe: bool,
    /// Discard a root qdisc that someone else set up; a stop will not bring it back
    #[arg(long)]
    replace_qdisc: bool,
    /// Serve Prometheus metrics on this port of loopback, or on ADDRESS:PORT
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "9469")]
    metrics: Option<MetricsAddress>,
    /// Keep a history in the state directory, for `viplane why`
    #[arg(long)]
    history: bool,
    /// Do without a kernel feature, as on an older kernel
    #[arg(long, value_name = "FEATURE", value_enum, value_delimiter = ',')]
    pub(super) without: Vec<Feature>,
    /// How often lane_stats events are printed, from 10ms to 1h
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = stats_interval)]
    pub(super) stats_interval: Duration,
}

fn stats_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    ensure!(allowed.contains(&interval), "it must be from 10ms to 1h");
    Ok(interval)
}

/// The file that was named, else the default one if it exists, with its drop-ins.
pub fn load_config(named: Option<&Path>) -> Result<Config> {
    let loaded = Config::load(named.unwrap_or(Path::new(DEFAULT_CONFIG)), named.is_some());
    loaded.map_err(|error| Kind::Config.error(error))
}

/// The cgroup whose connections are to ask for ECN.
pub(super) fn ecn_cgroup(config: &Config) -> Result<Option<File>> {
    let path = config.negotiate_ecn.as_deref().filter(|_| !config.observe);
    let opened = path.map(cgroup::open).transpose();
    opened
        .map_err(|error| Kind::Config.error(config.error_at("negotiate_ecn", format!("{error:#}"))))
}

impl Options {
    /// Reads the config file and lets the flags win over it.
    pub(super) fn config(&self) -> Result<Config> {
        let mut config = load_config(self.config.as_deref())?;
        if !self.iface.is_empty() {
            config.ifaces.clone_from(&self.iface);
        }
        config.link_rate = self.link_rate.or(config.link_rate);
        config.shaper = self.shaper.unwrap_or(config.shaper);
        config.xdp = self.xdp.unwrap_or(config.xdp);
        config.observe |= self.observe;
        config.metrics = self.metrics.or(config.metrics);
        config.history.enabled |= self.history;
        Ok(config)
    }

    pub(super) fn selection(&self, config: &Config, netlink: &mut Netlink) -> Result<Selection> {
        Selection::new(netlink, &config.ifaces).map_err(|error| match Kind::of(&error) {
            Kind::Usage if self.iface.is_empty() && !config.ifaces.is_empty() => {
                Kind::Config.error(config.error_at("iface", error))
            }
            _ => error,
        })
    }

    /// Fails if shaping would destroy a qdisc that someone has set up.
    pub(super) fn check_qdiscs(
        &self,
        config: &Config,
        netlink: &mut Netlink,
        device: &Device,
    ) -> Result<()> {
        if config.observe || self.replace_qdisc {
            return Ok(());
        }
        Qdiscs::judge(&qdisc::list(netlink, device.index)?, device).check(config.shaper, device)
    }

    /// Fails if the config's floors do not fit the link.
    pub(super) fn checked_link_rate(&self, config: &Config, device: &Device) -> Result<LinkRate> {
        let link = self.link_rate(config, device);
        config.check_lanes(link.link_rate_bps).map_err(|error| Kind::Config.error(error))?;
        Ok(link)
    }

    pub(super) fn link_rate(&self, config: &Config, device: &Device) -> LinkRate {
        let speed = device.speed_mbit().map(|speed| Rate::mbit(speed.into()));
        // A rate that was stated for a whole bond is more than one member can carry.
        let fits =
            |&stated: &Rate| device.carries.is_none() || speed.is_none_or(|speed| stated <= speed);
        let (link_rate_bps, link_rate_source) = match (config.link_rate.filter(fits), speed) {
            (Some(stated), _) if self.link_rate.is_some() => (Some(stated), RateSource::Flag),
            (Some(stated), _) => (Some(stated), RateSource::Config),
            (None, Some(speed)) => (Some(speed), RateSource::Device),
            (None, None) => (None, RateSource::Estimate),
        };
        LinkRate { link_rate_bps, link_rate_source }
    }

    pub(super) fn port(&self, config: &Config, link: LinkRate, features: Features) -> PortOptions {
        PortOptions {
            shaper: (!config.observe).then_some(config.shaper),
            xdp: config.xdp,
            link_rate: link.link_rate_bps,
            replace_qdisc: self.replace_qdisc,
            negotiates_ecn: config.negotiate_ecn.is_some() && !config.observe,
            features,
        }
    }
}
