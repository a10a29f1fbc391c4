//! The three threads that look after flows. None holds up another: reading a full table or
//! searching /proc can take a good part of a second.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use super::service::Service;
use crate::datapath::{Flow, FlowEvents, News};
use crate::owners;
use crate::report::{Event, Warning};

const POLL_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const LEAST_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A full table takes long to read, so sweeps are spaced to use at most this share of a core.
const SWEEP_DUTY: u32 = 100;
/// Looking up owners takes at most this share of a core, once this much time is used up.
const OWNER_DUTY: u32 = 20;
const OWNER_CREDIT: Duration = Duration::from_millis(500);

pub fn repeat(service: &Service, mut turn: impl FnMut() -> Result<()>) {
    loop {
        if let Err(error) = turn() {
            service.output.warn(Warning::ControlFailed, None, format!("{error:#}"));
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
    }
}

/// Turns the kernel's news into events, and passes on its questions.
pub fn report_news(service: &Service, ring: &FlowEvents, questions: &Sender<Flow>) {
    repeat(service, || {
        let all_news = ring.poll(POLL_TIMEOUT)?;
        let editions = service.rulebook.now().editions;
        for (news, flow) in all_news {
            service.flows.note_match(flow.cause(), &editions);
            let (ends, verdict) =
                (|| service.flows.ends(&flow), || service.flows.verdict(&flow, &editions));
            match news {
                News::Lane => service
                    .output
                    .emit(Event::FlowClassified { ends: ends(), verdict: verdict().into() }),
                News::Collective => flow.untold_collectives().for_each(|collective| {
                    service.output.emit(Event::Collective {
                        ends: ends(),
                        stack: verdict().stack,
                        collective,
                    });
                }),
                // If the queue is full, the flow asks again.
                News::OwnerWanted => drop(questions.try_send(flow)),
                News::Replaced => {}
            }
        }
        Ok(())
    });
}

/// Questions that come together share one search.
pub fn answer_questions(service: &Service, questions: &Receiver<Flow>) {
    let mut paid_until = Instant::now();
    repeat(service, || {
        let first = questions.recv()?;
        thread::sleep(
            paid_until.saturating_duration_since(Instant::now() + OWNER_CREDIT * OWNER_DUTY),
        );
        let flows: Vec<Flow> =
            [first].into_iter().chain(questions.try_iter().take(questions.len())).collect();

        let started = Instant::now();
        let found = owners::find(&flows);
        owners::tell(
            &service.flows.table,
            service.rulebook.now().editions.latest(),
            &flows,
            &found,
        )?;
        paid_until = paid_until.max(started) + started.elapsed() * OWNER_DUTY;
        Ok(())
    });
}

/// Sweeps the table, ends live rules and jobs, and moves silent flows when the rules have `changed`.
pub fn keep_house(service: &Service, changed: &Receiver<()>) {
    let (mut next_sweep, mut is_ready) = (Instant::now(), false);
    repeat(service, || {
        let next_expiry = service.rulebook.now().live.next_expiry();
        if changed.recv_deadline(next_sweep.min(next_expiry.unwrap_or(next_sweep))).is_ok() {
            service.flows.follow_rules(&service.rulebook.now().editions)?;
            is_ready = false;
        } else if !std::mem::replace(&mut is_ready, true) {
            service.rulebook.get_ready_for_a_change()?;
        }
        let started = Instant::now();
        if next_expiry.is_some_and(|expiry| expiry <= started) {
            service.expire_rules()?;
        } else if started >= next_sweep {
            super::hints::follow_jobs(service)?;
            service.flows.sweep(&service.rulebook.now().editions)?;
            next_sweep = started + (started.elapsed() * SWEEP_DUTY).max(LEAST_SWEEP_INTERVAL);
        }
        Ok(())
    });
}
