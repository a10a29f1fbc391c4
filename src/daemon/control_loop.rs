//! The control thread, which ticks every device's controller.

use std::time::{Duration, Instant};

use super::managed::Tick;
use super::service::Service;
use super::{hints, locked};
use crate::host::Netlink;

const TICK_WITH_NO_DEVICE: Duration = Duration::from_millis(100);

pub fn run(service: &Service, mut netlink: Netlink) {
    crate::host::privilege::favour_this_thread();
    loop {
        let wait = {
            let (mut devices, mut situation) =
                (locked(&service.devices), locked(&service.hints.situation));
            let (now, mut progress) = (super::now(), Default::default());
            let mut tick = Tick {
                netlink: &mut netlink,
                output: &service.output,
                situation: &situation,
                progress: &mut progress,
                paused: service.off_switch.is_off(now),
                now,
            };
            let wait = devices
                .iter_mut()
                .map(|device| device.tick(&mut tick, service.rdma.load_on(&device.port.info.iface)))
                .min();
            situation.advance(now, &progress);
            hints::tell_news(service, &mut situation);
            wait
        };
        *locked(&service.last_tick) = Instant::now();
        // A hint may be of a burst that is due before the next tick.
        service.hints.heard.sleep(wait.unwrap_or(TICK_WITH_NO_DEVICE));
    }
}
