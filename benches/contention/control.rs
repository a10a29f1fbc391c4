//! The ways to control a link that are compared. All but viplane are told the bulk port.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use viplane::lab::{Daemon, Scenario, Stage, baseline};
use viplane::policy::Rate;

use crate::by_hand;
use crate::trial::Lab;
use crate::workloads::IPERF_PORT;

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
            Self::HtbByHand => drop(by_hand::htb(client, rate, stage.reads())?),
            Self::FixedEdt => {
                by_hand::fq(client)?;
                baseline::fixed_edt_cap(client, IPERF_PORT, rate.scaled(0.2))?;
            }
            Self::Cake => drop(by_hand::cake(client, rate)?),
            Self::Viplane | Self::IdleViplane => return viplane(Some(rate), ""),
            Self::NoForecast => return viplane(Some(rate), "forecast = false"),
            Self::NoEcn => return viplane(Some(rate), "ecn = false"),
            Self::NoLinkRate => return viplane(None, ""),
        }
        Ok(Vec::new())
    }
}
