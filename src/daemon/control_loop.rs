//! The control thread, which ticks every device's controller.

use std::thread;
use std::time::{Duration, Instant};

use super::locked;
use super::service::Service;
use crate::host::Netlink;

const TICK_WITH_NO_DEVICE: Duration = Duration::from_millis(100);

pub fn run(service: &Service, mut netlink: Netlink) {
    crate::host::privilege::favour_this_thread();
    loop {
        let wait = {
            let (mut devices, now) = (locked(&service.devices), super::now());
            let paused = service.off_switch.is_off(now);
            devices
                .iter_mut()
                .map(|device| device.tick(&mut netlink, &service.output, paused, now))
                .min()
        };
        *locked(&service.last_tick) = Instant::now();
        thread::sleep(wait.unwrap_or(TICK_WITH_NO_DEVICE));
    }
}
