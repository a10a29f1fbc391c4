//! The four ways in which bulk traffic meets a collective.

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Fabric, Host, Link, LinkMeter, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// The training node writes a checkpoint
    Egress,
    /// The training node reads a dataset
    Ingress,
    /// It writes a checkpoint, and the fabric gives half of the stated link rate
    Squeeze,
    /// Another node on the same uplink writes one
    Neighbour,
}

/// The first rank is alone on the near side, so all that it exchanges crosses the bottleneck.
pub struct Stage {
    pub fabric: Fabric,
    pub ranks: Vec<Host>,
    pub storage: Host,
    /// The compute node that writes or reads.
    pub client: Host,
    scenario: Scenario,
}

impl Scenario {
    pub const ALL: [Self; 4] = [Self::Egress, Self::Ingress, Self::Squeeze, Self::Neighbour];

    pub fn name(self) -> &'static str {
        match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
            Self::Squeeze => "squeeze",
            Self::Neighbour => "neighbour",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Egress => "the training node writes a checkpoint",
            Self::Ingress => "the training node reads a dataset",
            Self::Squeeze => "it writes a checkpoint, and the fabric gives half the stated rate",
            Self::Neighbour => "another node on the same uplink writes a checkpoint",
        }
    }

    /// `stated` is the link that the nodes believe they have.
    pub fn stage(self, stated: Link, ranks: usize) -> Result<Stage> {
        let rate = stated.rate.scaled(if self == Self::Squeeze { 0.5 } else { 1.0 });
        let mut fabric = Fabric::new(Link { rate, ..stated })?;
        let side = |rank| if rank == 0 { Side::Near } else { Side::Far };
        let ranks: Vec<Host> =
            (0..ranks.max(2)).map(|rank| fabric.add_host(side(rank))).collect::<Result<_>>()?;
        let storage = fabric.add_host(Side::Far)?;
        let client =
            if self == Self::Neighbour { fabric.add_host(Side::Near)? } else { ranks[0].clone() };
        Ok(Stage { fabric, ranks, storage, client, scenario: self })
    }
}

impl Stage {
    /// Where viplane runs: everywhere but on the storage server. The client comes first.
    pub fn compute_nodes(&self) -> impl Iterator<Item = &Host> {
        let others = self.ranks.iter().filter(|rank| rank.address != self.client.address);
        std::iter::once(&self.client).chain(others)
    }

    pub fn reads(&self) -> bool {
        self.scenario == Scenario::Ingress
    }

    /// The bulk traffic's sender and receiver.
    pub fn bulk_ends(&self) -> [&Host; 2] {
        if self.reads() { [&self.storage, &self.client] } else { [&self.client, &self.storage] }
    }

    /// Meters the direction that the bulk traffic takes.
    pub fn meter(&self) -> Result<LinkMeter> {
        self.fabric.meter(if self.reads() { Side::Far } else { Side::Near })
    }
}
