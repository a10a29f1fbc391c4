//! Asks a running daemon, if there is one, for the flows' lanes and for who is holding them.
//! It has a thread of its own, so that a daemon that hangs cannot hold up the profile.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::daemon::socket::{self, Request};
use crate::host::monotonic_nanos;
use crate::policy::{Direction, Lane, PerLane};
use crate::profile::waits::{Flow, FlowState, Holder};
use crate::report::{FlowFilter, FlowList, Traffic};

const INTERVAL: Duration = Duration::from_millis(500);
/// A list costs the daemon a search of /proc, so it is asked for at ever longer intervals.
const MAX_POLLS_BETWEEN_LISTS: u32 = 16;
const LISTED_FLOWS: usize = 4096;
const MAX_FLOWS: usize = 16 * LISTED_FLOWS;
/// By then it has told all that it will of a moment.
pub const HINDSIGHT_NS: u64 = 12_000_000_000;
/// Its figures are of the last second that it has completed.
const LAG_NS: u64 = 2_000_000_000;
const PARTING: Duration = Duration::from_secs(3);
/// A shorter mean delay holds nothing up.
const TELLING_MS: f64 = 1.0;

#[derive(Default)]
struct Log {
    /// With the device.
    lanes: HashMap<Flow, (Lane, String)>,
    /// By the time of the poll, and the device.
    holders: BTreeMap<u64, HashMap<String, PerLane<Holder>>>,
    traffic: HashMap<String, Traffic>,
    has_answered: bool,
    failure: Option<String>,
}

pub struct DaemonWatch {
    log: Arc<Mutex<Log>>,
    stop: Sender<()>,
    /// Dropped after the last poll.
    stopped: Receiver<()>,
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DaemonWatch {
    pub fn start(run_dir: PathBuf) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let ((stop, stopping), (running, stopped), shared) = (bounded(1), bounded(0), log.clone());
        thread::spawn(move || {
            let (_running, mut is_last): (Sender<()>, _) = (running, false);
            for count in 0_u32.. {
                let lists = count.is_power_of_two() || count % MAX_POLLS_BETWEEN_LISTS == 0;
                if let Err(error) = poll(&run_dir, lists || is_last, &shared) {
                    lock(&shared).failure = Some(format!("{error:#}"));
                }
                if is_last {
                    return;
                }
                is_last = stopping.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
            }
        });
        Self { log, stop, stopped }
    }

    /// Asks once more. Gives the reason if it has never answered.
    pub fn finish(&self) -> Option<String> {
        let _ = self.stop.try_send(());
        let _ = self.stopped.recv_timeout(PARTING);
        let log = lock(&self.log);
        (!log.has_answered).then(|| log.failure.clone().unwrap_or("the daemon hangs".into()))
    }

    /// In the second that begins at `time_ns`. `None` if the daemon did not know the flow then.
    pub fn state(&self, flow: Flow, time_ns: u64) -> Option<FlowState> {
        let log = lock(&self.log);
        let (lane, device) = log.lanes.get(&flow)?;
        let polls = log.holders.range(time_ns..time_ns + LAG_NS);
        let holder = polls.filter_map(|(_, devices)| Some(devices.get(device)?[*lane])).min()?;
        Some(FlowState { lane: *lane, holder })
    }
}

fn poll(run_dir: &Path, lists: bool, log: &Mutex<Log>) -> Result<()> {
    let (status, now) = (socket::status(run_dir)?, monotonic_nanos());
    let mut locked = lock(log);
    let mut holders = HashMap::new();
    for device in status.devices {
        let (name, traffic) = (device.port.iface, device.traffic);
        let earlier = locked.traffic.insert(name.clone(), traffic).unwrap_or(traffic);
        holders.insert(name, PerLane::from_fn(|lane| holder(&earlier, &traffic, lane)));
    }
    locked.has_answered = true;
    locked.holders.insert(now, holders);
    locked.holders.retain(|&time, _| time + 4 * HINDSIGHT_NS > now);
    drop(locked);

    if lists {
        let filter = FlowFilter { limit: Some(LISTED_FLOWS), ..FlowFilter::default() };
        let list: FlowList =
            serde_json::from_value(socket::ask(run_dir, &Request::Flows(filter))?)?;
        let lanes = &mut lock(log).lanes;
        if lanes.len() > MAX_FLOWS {
            lanes.clear();
        }
        for flow in list.flows.into_iter().filter(|flow| flow.ends.protocol == "tcp") {
            let peer = SocketAddr::new(flow.ends.remote_addr, flow.ends.remote_port);
            let key = Flow { peer, local_port: flow.ends.local_port };
            lanes.insert(key, (flow.verdict.lane, flow.ends.iface));
        }
    }
    Ok(())
}

/// viplane holds a lane by delaying its packets, or by telling its senders to slow down.
fn holder(earlier: &Traffic, now: &Traffic, lane: Lane) -> Holder {
    let brakes = |traffic: &Traffic| -> u64 {
        let ways = Direction::ALL.map(|way| traffic.lanes(way)[lane]);
        ways.iter().map(|way| way.windows_lowered + way.dropped + way.ecn_marked).sum()
    };
    let fabric_ms = now.fabric.egress.queue_ms.max(now.fabric.ingress.queue_ms);
    if brakes(now) > brakes(earlier) || now.egress[lane].delay_ms >= fabric_ms.max(TELLING_MS) {
        Holder::Viplane
    } else if fabric_ms >= TELLING_MS {
        Holder::Fabric
    } else {
        Holder::Neither
    }
}
