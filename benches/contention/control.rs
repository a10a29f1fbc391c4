//! The ways to control a link that are compared. All but viplane are told the bulk port.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use viplane::lab::{Daemon, Host, IFACE, Scenario, Stage, baseline};
use viplane::policy::Rate;

use crate::trial::Lab;
use crate::workloads::{IPERF_PORT, run_lines};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// The job alone
    Idle,
    /// The job alone, with viplane
    IdleViplane,
    None,
    /// Strict priority under a root just below the link's rate, behind an ifb for a read
    HtbByHand,
    /// Bulk capped at a fifth of the link, with stamps and fq
    FixedEdt,
    /// CAKE with diffserv3, and bulk marked CS1
    Cake,
    Viplane,
    /// viplane with forecasting off
    NoForecast,
    /// viplane with ECN marking off
    NoEcn,
    /// viplane with no --link-rate
    NoLinkRate,
}

impl Control {
    /// fq and CAKE are compared in the guest, whose kernel is known to have them, and in the
    /// one scenario that they address.
    pub fn suits(self, lab: Lab, scenario: Scenario) -> bool {
        !matches!(self, Self::FixedEdt | Self::Cake)
            || (lab == Lab::Guest && scenario == Scenario::Egress)
    }

    pub fn has_bulk(self) -> bool {
        !matches!(self, Self::Idle | Self::IdleViplane)
    }

    pub fn bulk_flag(self) -> Option<&'static str> {
        (self == Self::Cake).then_some("--dscp=cs1")
    }

    /// Returns the daemons that it started, the client's first.
    pub fn install(self, stage: &Stage, rate: Rate, tuning: &[String]) -> Result<Vec<Daemon>> {
        let client = &stage.client;
        let viplane = |rate: Option<Rate>, line: &str| {
            let config = format!("[tuning]\n{line}\n{}", tuning.join("\n"));
            let program = Path::new(env!("CARGO_BIN_EXE_viplane"));
            let start = |node| Daemon::configured(program, node, rate, &config, &[]);
            stage.compute_nodes().map(start).collect()
        };
        match self {
            Self::Idle | Self::None => {}
            Self::HtbByHand => drop(htb_by_hand(client, rate, stage.reads())?),
            Self::FixedEdt => {
                run_lines(client, &format!("tc qdisc add dev {IFACE} root fq"))?;
                baseline::fixed_edt_cap(client, IPERF_PORT, rate.scaled(0.2))?;
            }
            Self::Cake => {
                let rate = rate.scaled(0.98).bps();
                let cake = format!("cake bandwidth {rate}bit diffserv3");
                run_lines(client, &format!("tc qdisc add dev {IFACE} root {cake}"))?;
            }
            Self::Viplane | Self::IdleViplane => return viplane(Some(rate), ""),
            Self::NoForecast => return viplane(Some(rate), "forecast = false"),
            Self::NoEcn => return viplane(Some(rate), "ecn = false"),
            Self::NoLinkRate => return viplane(None, ""),
        }
        Ok(Vec::new())
    }
}

/// A queue behind the bottleneck only forms if it is the slower of the two, so a read's is lower.
fn htb_by_hand(host: &Host, link: Rate, reads: bool) -> Result<String> {
    let (device, port, top) = if reads { ("ifb0", "sport", 0.95) } else { (IFACE, "dport", 0.98) };
    if reads {
        let redirect = "u32 match u32 0 0 action mirred egress redirect dev ifb0";
        run_lines(
            host,
            &format!(
                "ip link add ifb0 up type ifb
             tc qdisc add dev {IFACE} ingress
             tc filter add dev {IFACE} ingress protocol ip {redirect}"
            ),
        )?;
    }
    let [all, most, least] = [top, top - 0.01, 0.01].map(|share| link.scaled(share).bps());
    let class = format!("tc class add dev {device} parent");
    let rest = format!("ceil {all}bit burst 72k cburst 72k quantum 65536");
    let bulk = format!("u32 match ip {port} {IPERF_PORT} 0xffff");
    run_lines(
        host,
        &format!(
            "tc qdisc add dev {device} root handle 1: htb default 10
         {class} 1: classid 1:1 htb rate {all}bit {rest}
         {class} 1:1 classid 1:10 htb rate {most}bit prio 0 {rest}
         {class} 1:1 classid 1:20 htb rate {least}bit prio 1 {rest}
         tc filter add dev {device} parent 1: protocol ip {bulk} flowid 1:20"
        ),
    )
}
