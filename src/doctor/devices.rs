//! The checks that are about the devices.

use anyhow::Result;

use super::Check;
use super::Level::{Fail, Warn};
use crate::datapath::{Features, IngressHook, Qdiscs, neighbours};
use crate::host::{Device, Netlink, RdmaPort, Selection, qdisc};
use crate::policy::{Rate, XdpChoice};

pub fn checks(ifaces: &[String], features: Features) -> Result<Vec<Check>> {
    let mut netlink = Netlink::open()?;
    let devices = match Selection::new(&mut netlink, ifaces) {
        Ok(mut selection) => selection.carriers(&Device::all(&mut netlink)?),
        Err(error) if ifaces.is_empty() => {
            return Ok(vec![Check::problem(
                "device",
                Fail,
                error.to_string(),
                "give --iface, here and to `run`",
            )]);
        }
        Err(error) => return Err(error),
    };
    let mut checks = Vec::new();
    if devices.is_empty() {
        checks.push(Check::problem(
            "device",
            Warn,
            "none matches yet",
            "compare the pattern with `ip link`",
        ));
    }
    for device in &devices {
        let (hook, why) = IngressHook::choose(XdpChoice::Auto, device, features);
        let xdp = Check::fine("xdp", format!("arrivals are classified at {hook}: {why}"));
        let own =
            [speed(device), xdp, qdiscs(&mut netlink, device)?, programs(&mut netlink, device)?];
        checks.extend(own.map(|check| check.about(&device.name)));
    }
    checks.extend(rdma());
    Ok(checks)
}

fn speed(device: &Device) -> Check {
    let found = |speed: &str| format!("{speed}, MTU {}, queues: {}", device.mtu, device.tx_queues);
    match device.speed_mbit() {
        Some(speed) => Check::fine("device", found(&Rate::mbit(speed.into()).to_string())),
        None => Check::problem(
            "device",
            Warn,
            found("its speed is unknown and will be estimated"),
            "give --link-rate",
        ),
    }
}

fn qdiscs(netlink: &mut Netlink, device: &Device) -> Result<Check> {
    Ok(match Qdiscs::judge(&qdisc::list(netlink, device.index)?, device) {
        Qdiscs::Default => Check::fine("qdisc", "the kernel's default"),
        Qdiscs::Ours => Check::fine("qdisc", "viplane's"),
        Qdiscs::SharedFq => Check::fine("qdisc", "another program's fq, which viplane shares"),
        Qdiscs::Foreign(qdisc) => {
            let remedy = "stop the other shaper, or run with --replace-qdisc to discard it";
            Check::problem("qdisc", Fail, format!("someone has set up {qdisc}"), remedy)
        }
    })
}

fn programs(netlink: &mut Netlink, device: &Device) -> Result<Check> {
    let others = neighbours::foreign_programs(netlink, device)?;
    let remedy =
        "start viplane after them, so that it runs first, and watch for the `shadowed` warning";
    Ok(match others.is_empty() {
        true => Check::fine("neighbours", "no other programs or filters"),
        false => Check::problem("neighbours", Warn, others.join(", "), remedy),
    })
}

fn rdma() -> Vec<Check> {
    let judge = |port: RdmaPort| {
        if port.is_software {
            return Check::fine("rdma", "it is software, so its packets pass viplane")
                .about(&port.name);
        }
        let shared = port.iface.map(|iface| format!(", and shares {iface}")).unwrap_or_default();
        let remedy = "give RDMA a priority of its own on the NIC and the switches";
        Check::problem("rdma", Warn, format!("its traffic bypasses viplane{shared}"), remedy)
            .about(&port.name)
    };
    let active: Vec<Check> =
        RdmaPort::all().into_iter().filter(|port| port.is_active).map(judge).collect();
    if active.is_empty() { vec![Check::fine("rdma", "no active port")] } else { active }
}
