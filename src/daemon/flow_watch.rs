//! The flow thread: reports lane changes and sweeps the flow table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, TryRecvError};

use super::output::Output;
use crate::datapath::{FlowCounts, FlowEvent, FlowEvents, FlowTable};
use crate::policy::Rule;
use crate::report::{Event, Warning};

const POLL_TIMEOUT: Duration = Duration::from_millis(50);
const LEAST_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A full table takes long to read, so sweeps are spaced to use at most this share of a core.
const SWEEP_DUTY: u32 = 100;

/// What other threads need to know of flows, and this one of rules.
#[derive(Default)]
pub struct FlowFacts {
    pub counts: FlowCounts,
    /// The last two generations: events from before a reload may still be in the ring.
    rule_names: Vec<(u32, Vec<String>)>,
}

#[derive(Clone, Default)]
pub struct SharedFlowFacts(Arc<Mutex<FlowFacts>>);

impl SharedFlowFacts {
    pub fn lock(&self) -> MutexGuard<'_, FlowFacts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FlowFacts {
    /// Call this before the kernel has the rules. A rule with no name is known by its number.
    pub fn name_rules(&mut self, generation: u32, rules: &[Rule]) {
        let name =
            |(index, rule): (usize, &Rule)| rule.name.clone().unwrap_or(format!("#{}", index + 1));
        self.rule_names.retain(|&(earlier, _)| earlier == generation - 1);
        self.rule_names.push((generation, rules.iter().enumerate().map(name).collect()));
    }

    fn rule_name(&self, event: &FlowEvent) -> Option<String> {
        let (_, names) = self.rule_names.iter().find(|known| known.0 == event.rule_generation)?;
        names.get(event.rule?).cloned()
    }
}

pub struct FlowWatch {
    pub events: FlowEvents,
    pub table: FlowTable,
    pub facts: SharedFlowFacts,
    pub ifaces: HashMap<u32, String>,
    pub output: Output,
}

impl FlowWatch {
    /// Runs until `stop` is closed.
    pub fn run(&self, stop: &Receiver<()>) {
        let mut next_sweep = Instant::now();
        while stop.try_recv() == Err(TryRecvError::Empty) {
            if let Err(error) = self.turn(&mut next_sweep) {
                self.output.warn(Warning::ControlFailed, None, format!("{error:#}"));
                let _ = stop.recv_timeout(Duration::from_secs(10));
            }
        }
    }

    fn turn(&self, next_sweep: &mut Instant) -> Result<()> {
        for event in self.events.poll(POLL_TIMEOUT)? {
            let rule = self.facts.lock().rule_name(&event);
            self.output.emit(Event::FlowClassified {
                iface: self.ifaces.get(&event.ifindex).cloned().unwrap_or_default(),
                protocol: event.flow.protocol.to_string(),
                local_addr: event.flow.local.ip(),
                local_port: event.flow.local.port(),
                remote_addr: event.flow.remote.ip(),
                remote_port: event.flow.remote.port(),
                lane: event.lane,
                reason: event.cause,
                rule,
            });
        }

        let started = Instant::now();
        if started >= *next_sweep {
            let counts = self.table.sweep(super::now())?;
            self.facts.lock().counts = counts;
            *next_sweep = started + (started.elapsed() * SWEEP_DUTY).max(LEAST_SWEEP_INTERVAL);
        }
        Ok(())
    }
}
