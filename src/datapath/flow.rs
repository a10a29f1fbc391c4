//! One flow as the kernel knew it at some moment.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intf::{self, collective, evidence, job_tie, lane_from, reason, stack, tunnel, volume};
use crate::control::Time;
use crate::policy::{Dscp, Lane, PerDirection, Protocol, StackId, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub protocol: Protocol,
    /// Tells apart the same addresses in two tunnels. 0: in none.
    pub tunnel_id: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tunnel {
    pub kind: String,
    pub vni: Option<u32>,
    pub peer: IpAddr,
}

/// Why a flow is in its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Default,
    /// The rule's index, and the generation of the rules that it counts in.
    Rule {
        index: usize,
        generation: u32,
    },
    Stack,
    Heavy,
    /// A policy has moved it from where the others put it.
    Policy,
}

/// What a flow's stack was told by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    Process,
    Port,
    HttpHeader,
    ServerName,
    Payload,
}

/// A collective's name, where the wire gives one.
pub type Collective = &'static str;

const COLLECTIVES: [(collective, Collective); 10] = [
    (collective::COLLECTIVE_ALL_REDUCE, "all-reduce"),
    (collective::COLLECTIVE_ALL_GATHER, "all-gather"),
    (collective::COLLECTIVE_REDUCE_SCATTER, "reduce-scatter"),
    (collective::COLLECTIVE_BROADCAST, "broadcast"),
    (collective::COLLECTIVE_BARRIER, "barrier"),
    (collective::COLLECTIVE_ALL_TO_ALL, "all-to-all"),
    (collective::COLLECTIVE_REDUCE, "reduce"),
    (collective::COLLECTIVE_GATHER, "gather"),
    (collective::COLLECTIVE_SCATTER, "scatter"),
    (collective::COLLECTIVE_SCAN, "scan"),
];

/// See `enum job_tie`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum JobTie {
    #[default]
    None = job_tie::TIE_NONE.0,
    Unknown = job_tie::TIE_UNKNOWN.0,
    Member = job_tie::TIE_MEMBER.0,
    Sends = job_tie::TIE_SENDS.0,
    Receives = job_tie::TIE_RECEIVES.0,
}

/// See `enum volume`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volume {
    Ordinary,
    Heavy,
    Bursts,
    Opaque,
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub(super) key: intf::flow_key,
    pub(super) facts: intf::facts,
    pub bytes: PerDirection<u64>,
    /// Its job's slot. News of a flow does not tell it.
    pub job: Option<u8>,
}

impl From<intf::flow_event> for Flow {
    fn from(event: intf::flow_event) -> Self {
        let bytes = PerDirection::from_fn(|way| event.bytes[way as usize]);
        Self { key: event.key, facts: event.facts, bytes, job: None }
    }
}

fn address(words: [u32; 4]) -> IpAddr {
    let bytes: [u8; 16] = std::array::from_fn(|i| words[i / 4].to_ne_bytes()[i % 4]);
    Ipv6Addr::from(bytes).to_canonical()
}

fn named(bits: u16) -> impl Iterator<Item = Collective> {
    COLLECTIVES.into_iter().filter(move |(kind, _)| bits & 1 << kind.0 != 0).map(|(_, name)| name)
}

impl Flow {
    pub(super) fn new(key: intf::flow_key, entry: &intf::flow) -> Self {
        let bytes = PerDirection::from_fn(|way| entry.streams[way as usize].bytes);
        Self { key, facts: entry.facts, bytes, job: Some(entry.job) }
    }

    pub fn id(&self) -> FlowId {
        let key = &self.key;
        FlowId {
            local: SocketAddr::new(address(key.local), key.local_port),
            remote: SocketAddr::new(address(key.remote), key.remote_port),
            protocol: Protocol(key.protocol),
            tunnel_id: key.tunnel_id,
        }
    }

    pub fn tunnel(&self) -> Option<Tunnel> {
        let vni = self.key.tunnel_id & 0xff_ffff;
        let (kind, vni) = match tunnel(self.key.tunnel_id >> 24) {
            tunnel::TUNNEL_VXLAN => ("vxlan", Some(vni)),
            tunnel::TUNNEL_VXLAN_ANY_VNI => ("vxlan", None),
            tunnel::TUNNEL_GENEVE => ("geneve", Some(vni)),
            _ => return None,
        };
        Some(Tunnel { kind: kind.into(), vni, peer: address(self.facts.outer_remote) })
    }

    pub fn subject(&self) -> Subject {
        let (FlowId { local, remote, protocol, .. }, [out, into]) = (self.id(), self.facts.dscp);
        let dscp = Dscp(if out != 0 { out } else { into });
        Subject { local_port: local.port(), remote, protocol, mark: self.facts.mark, dscp }
    }

    /// Of the device that it was first seen on.
    pub fn ifindex(&self) -> u32 {
        self.facts.ifindex
    }

    pub fn tier(&self) -> u8 {
        self.facts.tier
    }

    pub fn born(&self) -> Time {
        Time::from_nanos(self.facts.born_ns)
    }

    pub fn is_closed(&self) -> bool {
        self.facts.closed != 0
    }

    pub fn saw_handshake(&self) -> bool {
        self.facts.saw_handshake != 0
    }

    /// That of the rules which were last applied to it.
    pub fn generation(&self) -> u32 {
        self.facts.generation
    }

    pub fn lane(&self) -> Lane {
        lane_from(self.facts.lane)
    }

    pub fn cause(&self) -> Cause {
        let intf::facts { table_rule, generation, owner_rule, owner_generation, .. } = self.facts;
        let table_wins =
            table_rule != 0 && table_rule < owner_rule && owner_generation == generation;
        let (rule, generation) = if owner_rule == 0 || table_wins {
            (table_rule, generation)
        } else {
            (owner_rule, owner_generation)
        };
        match reason(self.facts.reason.into()) {
            reason::REASON_RULE => {
                Cause::Rule { index: (rule as usize).wrapping_sub(1), generation }
            }
            reason::REASON_STACK => Cause::Stack,
            reason::REASON_HEAVY => Cause::Heavy,
            reason::REASON_POLICY => Cause::Policy,
            _ => Cause::Default,
        }
    }

    /// Also where a rule or a lack of trust keeps it from deciding the lane.
    pub fn stack(&self) -> Option<(StackId, Evidence)> {
        let told_by = match evidence(self.facts.evidence.into()) {
            evidence::EVIDENCE_PROCESS => Evidence::Process,
            evidence::EVIDENCE_PORT => Evidence::Port,
            evidence::EVIDENCE_HTTP_HEADER => Evidence::HttpHeader,
            evidence::EVIDENCE_SERVER_NAME => Evidence::ServerName,
            evidence::EVIDENCE_PAYLOAD => Evidence::Payload,
            _ => return None,
        };
        Some((StackId(self.facts.stack), told_by))
    }

    /// How many packets with data it had carried when its stack was told, up to 255.
    pub fn recognised_at(&self) -> u8 {
        self.facts.recognised_at
    }

    pub fn collectives(&self) -> impl Iterator<Item = Collective> + use<> {
        named(self.facts.collectives)
    }

    pub fn untold_collectives(&self) -> impl Iterator<Item = Collective> + use<> {
        named(self.facts.collectives & !self.facts.told_collectives)
    }

    pub fn peer_is_trusted(&self) -> bool {
        self.facts.peer_is_trusted != 0
    }

    pub fn owner_is_trusted(&self) -> bool {
        self.facts.owner_is_trusted != 0
    }

    /// Whether only its process can say if it is a job's.
    pub fn needs_job_check(&self) -> bool {
        let lead = stack(self.facts.lead.into());
        lead == stack::LEAD_NCCL || (lead == stack::STACK_NONE && !self.saw_handshake())
    }

    /// Whether its process keeps it from being demoted.
    pub fn is_tied_to_job(&self) -> bool {
        self.needs_job_check() && self.facts.job_tie != JobTie::None as u8
    }

    pub fn volume(&self) -> Volume {
        match volume(self.facts.volume.into()) {
            volume::VOLUME_HEAVY => Volume::Heavy,
            volume::VOLUME_BURSTS => Volume::Bursts,
            volume::VOLUME_OPAQUE => Volume::Opaque,
            _ => Volume::Ordinary,
        }
    }
}
