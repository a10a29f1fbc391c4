//! The ways to control a link that are compared. All but viplane are told the bulk port.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;
use viplane::lab::{Daemon, Host, IFACE, baseline};
use viplane::policy::Rate;

use crate::trial::{Lab, Scenario};
use crate::workloads::IPERF_PORT;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// The job alone
    Idle,
    None,
    /// Strict priority under a root just below the link's rate
    HtbByHand,
    /// Bulk capped at a fifth of the link, with stamps and fq
    FixedEdt,
    /// CAKE with diffserv3, and bulk marked CS1
    Cake,
    Viplane,
}

pub struct Setup<'a> {
    pub rate: Rate,
    pub ceiling: Option<Rate>,
    pub tuning: &'a [String],
}

pub struct Installed(Option<(Daemon, TempDir)>);

impl Installed {
    pub fn events(&mut self) -> Result<&[Value]> {
        self.0.as_mut().map_or(Ok(&[]), |(daemon, _)| daemon.events())
    }
}

fn tc(host: &Host, commands: &[String]) -> Result<()> {
    for command in commands {
        let status = host.netns.command("tc").args(command.split(' ')).status()?;
        ensure!(status.success(), "tc {command} failed");
    }
    Ok(())
}

impl Control {
    /// fq and CAKE are compared in the guest, whose kernel is known to have them.
    pub fn suits(self, lab: Lab, scenario: Scenario) -> bool {
        match self {
            Self::Viplane => true,
            Self::None => scenario != Scenario::Ceiling,
            Self::Idle | Self::HtbByHand => scenario.has_job(),
            Self::FixedEdt | Self::Cake => scenario.has_job() && lab == Lab::Guest,
        }
    }

    pub fn bulk_flags(self) -> &'static [&'static str] {
        if self == Self::Cake { &["--dscp=cs1"] } else { &[] }
    }

    pub fn install(self, host: &Host, setup: &Setup<'_>) -> Result<Installed> {
        let share = |share: f64| format!("{}bit", setup.rate.scaled(share).bps());
        let (all, most, least) = (share(0.98), share(0.97), share(0.01));
        let class = |place: &str, rate: &str, priority: u8| {
            format!(
                "class add dev {IFACE} parent {place} htb rate {rate} ceil {all} prio {priority} burst 72k cburst 72k quantum 65536"
            )
        };
        match self {
            Self::Idle | Self::None => {}
            Self::HtbByHand => tc(
                host,
                &[
                    format!("qdisc add dev {IFACE} root handle 1: htb default 10"),
                    class("1: classid 1:1", &all, 0),
                    class("1:1 classid 1:10", &most, 0),
                    class("1:1 classid 1:20", &least, 1),
                    format!(
                        "filter add dev {IFACE} parent 1: protocol ip u32 match ip dport {IPERF_PORT} 0xffff flowid 1:20"
                    ),
                ],
            )?,
            Self::FixedEdt => {
                tc(host, &[format!("qdisc add dev {IFACE} root fq")])?;
                baseline::fixed_edt_cap(host, IPERF_PORT, setup.rate.scaled(0.2))?;
            }
            Self::Cake => {
                tc(host, &[format!("qdisc add dev {IFACE} root cake bandwidth {all} diffserv3")])?
            }
            Self::Viplane => return viplane(host, setup, &share(1.0)),
        }
        Ok(Installed(None))
    }
}

fn viplane(host: &Host, setup: &Setup<'_>, rate: &str) -> Result<Installed> {
    let folder = tempfile::tempdir()?;
    let ceiling =
        setup.ceiling.map(|rate| format!("[lanes.bulk]\nceiling = \"{}bit\"\n", rate.bps()));
    let config = folder.path().join("viplane.toml");
    std::fs::write(
        &config,
        format!("{}[tuning]\n{}", ceiling.unwrap_or_default(), setup.tuning.join("\n")),
    )?;

    let flags = ["--iface", IFACE, "--link-rate", rate, "--config", &config.to_string_lossy()];
    let daemon =
        Daemon::start(Path::new(env!("CARGO_BIN_EXE_viplane")), host, folder.path(), &flags)?;
    Ok(Installed(Some((daemon, folder))))
}
