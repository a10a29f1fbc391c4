//! The control thread. It owns the devices, and others reach them through its channel.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::managed::Managed;
use super::output::Output;
use crate::host::Netlink;
use crate::policy::Config;
use crate::report::{DeviceStatus, LinkRate};

pub enum Command {
    /// With each device's link rate, in the order of the devices.
    Reconfigure(Arc<Config>, Vec<LinkRate>),
    Status(Sender<Vec<DeviceStatus>>),
    Stop,
}

pub fn run(
    mut devices: Vec<Managed>,
    mut netlink: Netlink,
    commands: &Receiver<Command>,
    output: &Output,
) {
    crate::host::privilege::favour_this_thread();
    loop {
        let ticks =
            devices.iter_mut().map(|device| device.tick(&mut netlink, output, super::now()));
        let due = std::time::Instant::now() + ticks.min().unwrap_or(Duration::from_secs(1));
        loop {
            match commands.recv_deadline(due) {
                Ok(Command::Reconfigure(config, links)) => {
                    for (device, link) in devices.iter_mut().zip(links) {
                        device.reconfigure(&config, link);
                    }
                }
                Ok(Command::Status(reply)) => {
                    let _ = reply.try_send(devices.iter().map(Managed::status).collect());
                }
                Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
    }
}
