//! The flags of `viplane run`, and how they combine with the config.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::datapath::PortOptions;
use crate::failure::Kind;
use crate::host::{Device, Netlink, cgroup};
use crate::policy::{Config, Rate, ShaperChoice, XdpChoice};
use crate::report::{LinkRate, RateSource};

const DEFAULT_CONFIG: &str = "/etc/viplane/viplane.toml";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// A device to manage; repeat it for several [default: the default route's]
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

/// The file that was named, else the default one if it exists.
pub fn load_config(named: Option<&Path>) -> Result<Config> {
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
    let config = named.or(default).map(Config::load).transpose();
    Ok(config.map_err(|error| Kind::Config.error(error))?.unwrap_or_default())
}

/// The cgroup whose connections are to ask for ECN.
pub(super) fn ecn_cgroup(config: &Config) -> Result<Option<File>> {
    let path = config.negotiate_ecn.as_deref().filter(|_| !config.observe);
    let opened = path.map(cgroup::open).transpose();
    opened.map_err(|error| Kind::Config.error(config.negotiate_ecn_error(format!("{error:#}"))))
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
        Ok(config)
    }

    pub(super) fn devices(&self, config: &Config, netlink: &mut Netlink) -> Result<Vec<Device>> {
        if config.ifaces.is_empty() {
            return Ok(vec![Device::of_default_route(netlink)?]);
        }
        let named = |name: &String| {
            Device::named(netlink, name).map_err(|error| match Kind::of(&error) {
                Kind::Usage if self.iface.is_empty() => {
                    Kind::Config.error(config.iface_error(error))
                }
                _ => error,
            })
        };
        let mut devices = config.ifaces.iter().map(named).collect::<Result<Vec<_>>>()?;
        devices.sort_by_key(|device| device.index);
        devices.dedup_by_key(|device| device.index);
        Ok(devices)
    }

    /// Fails if the config's floors do not fit a link.
    pub(super) fn link_rates(&self, config: &Config, devices: &[Device]) -> Result<Vec<LinkRate>> {
        devices.iter().map(|device| self.link_rate(config, device)).collect()
    }

    fn link_rate(&self, config: &Config, device: &Device) -> Result<LinkRate> {
        let speed = || device.speed_mbit().map(|speed| Rate::mbit(speed.into()));
        let link_rate_bps = config.link_rate.or_else(speed);
        let link_rate_source = match (self.link_rate, config.link_rate, link_rate_bps) {
            (Some(_), ..) => RateSource::Flag,
            (_, Some(_), _) => RateSource::Config,
            (.., Some(_)) => RateSource::Device,
            _ => RateSource::Estimate,
        };
        config.check_lanes(link_rate_bps).map_err(|error| Kind::Config.error(error))?;
        Ok(LinkRate { link_rate_bps, link_rate_source })
    }

    pub(super) fn port(&self, config: &Config, link: LinkRate) -> PortOptions {
        PortOptions {
            shaper: (!config.observe).then_some(config.shaper),
            xdp: config.xdp,
            link_rate: link.link_rate_bps,
            replace_qdisc: self.replace_qdisc,
            negotiates_ecn: config.negotiate_ecn.is_some() && !config.observe,
        }
    }
}
