//! Joins the GPU's work to the calls that launched it, by correlation id.

use anyhow::Result;

use super::gather::{NOBODY, Scope, Threads, UNKNOWN, Work};
use super::names::{Blocks, Names};
use super::nest::Call;
use super::sorter::{Sorted, Sorter, record};
use super::totals::Totals;
use crate::profile::graph::NodeId;

record! {
    Launch {
        thread: u32,
        start: u64,
        end: u64,
    }
}

impl Launch {
    const MISSING: Self = Self { thread: NOBODY, start: 0, end: 0 };

    pub fn is_missing(self) -> bool {
        self.thread == NOBODY
    }
}

record! {
    /// Work with its launch.
    Run {
        start: u64,
        end: u64,
        device: u32,
        stream: u64,
        name: u32,
        launch: Launch,
        stack: NodeId,
    }
}

record! {
    /// A call in which a thread waited for a GPU.
    Wait {
        start: u64,
        end: u64,
        thread: u32,
        stack: NodeId,
        device: u32,
        stream: u64,
    }
}

pub struct Joiner<'a> {
    pub names: &'a Names,
    pub threads: &'a Threads,
    pub totals: &'a mut Totals,
    /// The stack of work that has no launch.
    pub no_launch: NodeId,
}

impl Joiner<'_> {
    pub fn join(
        self,
        work: Sorted<Work>,
        calls: Sorted<Call>,
        scopes: Sorted<Scope>,
    ) -> Result<(Sorted<Run>, Sorted<Wait>)> {
        let (mut work, mut calls, mut scopes) = (work.cursor()?, calls.cursor()?, scopes.cursor()?);
        let (mut runs, mut waits) = (Sorter::default(), Sorter::default());
        loop {
            let ids = [work.peek().map(|w| w.correlation), calls.peek().map(|c| c.correlation)];
            let Some(id) = ids.into_iter().flatten().min() else { break };
            let scope = scopes.seek(id, |scope| scope.correlation)?.filter(|_| id != UNKNOWN);
            let first_work = work.peek().copied().filter(|w| w.correlation == id && id != UNKNOWN);

            // A runtime call and the driver call inside it can share an id, and the outer counts.
            // Processes in a merged trace share ids too, and then nothing tells whose work it is.
            let (mut outer, mut ambiguous) = (None::<Call>, id == UNKNOWN);
            while let Some(call) = calls.pop_if(|call| call.correlation == id)? {
                let first = *outer.get_or_insert(call);
                let same_process = self.threads.pid(first.thread) == self.threads.pid(call.thread);
                ambiguous |= !same_process;
                if (call == first || ambiguous)
                    && let Some(wait) = self.wait_in(call, first_work, scope)
                {
                    self.totals.host_waits.add(wait.end - wait.start);
                    waits.push(wait)?;
                }
            }

            let (launch, stack) = match outer.filter(|_| !ambiguous) {
                Some(Call { thread, start, end, stack, .. }) => {
                    (Launch { thread, start, end }, stack)
                }
                None => (Launch::MISSING, self.no_launch),
            };
            while let Some(piece) = work.pop_if(|work| work.correlation == id)? {
                let Work { start, end, device, stream, name, .. } = piece;
                if launch.is_missing() {
                    self.totals.unjoined.add(end - start);
                }
                runs.push(Run { start, end, device, stream, name, launch, stack })?;
            }
        }
        Ok((runs.finish()?, waits.finish()?))
    }

    fn wait_in(&self, call: Call, work: Option<Work>, scope: Option<Scope>) -> Option<Wait> {
        let blocks = match self.names[call.name].blocks {
            Blocks::Never => false,
            Blocks::WithPageableMemory => {
                work.is_some_and(|copy| self.names[copy.name].frame.name.contains("Pageable"))
            }
            Blocks::Always => true,
        };
        let awaited = work.map(|w| (w.device, w.stream)).or(scope.map(|s| (s.device, s.stream)));
        let (device, stream) = awaited.unwrap_or((NOBODY, UNKNOWN));
        let Call { start, end, thread, stack, .. } = call;
        blocks.then_some(Wait { start, end, thread, stack, device, stream })
    }
}
