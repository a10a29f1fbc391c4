//! Which network devices each RDMA port shares its wires with.

use super::counters::rdma_bytes;
use super::statistics::Statistics;
use super::sysfs::Net;
use crate::host::RdmaPort;
use crate::policy::Direction;

pub struct WiredPort {
    pub port: RdmaPort,
    /// The lowest devices: one, or the members of a bond.
    pub carriers: Vec<String>,
    /// The members of a bond that count their own RDMA bytes.
    pub counting_members: Vec<String>,
}

/// Leaves out the ports that only repeat another's counters.
pub fn wire(ports: &[RdmaPort], net: &Net, statistics: &mut Statistics) -> Vec<WiredPort> {
    let mut wired: Vec<WiredPort> = Vec::new();
    for port in ports {
        let carriers = carriers(port, ports, net);
        if wired.iter().any(|earlier| repeats(port, &carriers, earlier)) {
            continue;
        }
        let is_bonded = carriers.len() > 1 && !port.is_software;
        let counts = |member: &&String| {
            is_bonded && rdma_bytes(statistics, member, Direction::Egress).is_some()
        };
        let counting_members = carriers.iter().filter(counts).cloned().collect();
        wired.push(WiredPort { port: port.clone(), carriers, counting_members });
    }
    wired
}

fn carriers(port: &RdmaPort, all: &[RdmaPort], net: &Net) -> Vec<String> {
    let Some(iface) = &port.iface else { return Vec::new() };
    // A card that bonds its ports has one device, such as mlx5_bond_0, which may name a member.
    let bond = net.bond_of(iface).filter(|_| port.name.contains("bond"));
    let mut carriers = net.carriers(bond.as_ref().unwrap_or(iface));
    // Where it does not, each member keeps a port of its own, and each of those may name the bond.
    let has_another_port = |member: &String| {
        !port.neighbours.contains(member)
            && all.iter().any(|other| !other.is_software && other.neighbours.contains(member))
    };
    if carriers.len() > 1 && !port.is_software {
        carriers.retain(|member| !has_another_port(member));
    }
    carriers
}

fn repeats(port: &RdmaPort, carriers: &[String], earlier: &WiredPort) -> bool {
    let shares_function = port.function.is_some()
        && port.function == earlier.port.function
        && !(port.is_software || earlier.port.is_software);
    // In switchdev mode mlx5 adds a port for each representor, and answers for all from the first.
    let is_representor = carriers.is_empty() && port.is_of_family("mlx5") && !port.is_infiniband;
    shares_function && (is_representor || (!carriers.is_empty() && carriers == earlier.carriers))
}
