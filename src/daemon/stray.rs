//! Warns when a job or RDMA uses a device that is not managed. The default route is often the
//! management port, and viplane would then sit idle on the wrong link.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::flow_watch::repeat;
use super::locked;
use super::service::Service;
use crate::host::resolver::addresses_with_devices;
use crate::host::{Device, Netlink, RdmaPort};
use crate::owners;
use crate::report::Warning;

const INTERVAL: Duration = Duration::from_secs(30);

pub fn watch(service: &Service) {
    let mut told = HashSet::new();
    repeat(service, || {
        let managed: Vec<u32> =
            locked(&service.devices).iter().map(|device| device.port.info.ifindex).collect();
        for (iface, user) in users_of_other_devices(&managed)? {
            if told.insert(iface.clone()) {
                let message = format!(
                    "{user} uses {iface}, which viplane does not manage: add it with --iface"
                );
                service.output.warn(Warning::UnmanagedDevice, Some(&iface), message);
            }
        }
        std::thread::sleep(INTERVAL);
        Ok(())
    });
}

/// Each as the device's name and what uses it.
fn users_of_other_devices(managed: &[u32]) -> Result<Vec<(String, String)>> {
    let all = Device::all(&mut Netlink::open()?)?;
    let is_unmanaged = |name: &str| {
        let device = all.iter().find(|device| device.name == name && !device.is_loopback);
        device.is_some_and(|device| {
            device.carriers(&all).iter().any(|lowest| !managed.contains(&lowest.index))
        })
    };
    let addresses = addresses_with_devices()?;
    let is_stray = |local, remote| {
        !addresses.contains_key(&remote)
            && addresses.get(&local).is_some_and(|name| is_unmanaged(name))
    };
    let jobs = addresses
        .values()
        .any(|name| is_unmanaged(name))
        .then(|| owners::job_connections(is_stray));
    let jobs = jobs.into_iter().flatten().map(|(local, owner)| {
        let (name, pid) = (owner.process.unwrap_or_default(), owner.pid.unwrap_or_default());
        (addresses[&local].clone(), format!("the job in process {name} ({pid})"))
    });

    let active = RdmaPort::all().into_iter().filter(|port| port.is_active);
    let rdma =
        active.filter_map(|port| Some((port.iface?, format!("the RDMA port {}", port.name))));
    Ok(jobs.chain(rdma.filter(|(iface, _)| is_unmanaged(iface))).collect())
}
