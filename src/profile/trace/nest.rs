//! Works out each thread's stack at each moment from the times of its spans.

use anyhow::Result;

use super::event::Category;
use super::gather::Span;
use super::names::Names;
use super::sorter::{Sorted, Sorter, record};
use super::totals::IdleCause;
use crate::profile::graph::{NodeId, Tree};

/// Deeper spans are left out of the stacks, except for calls to the driver.
const MAX_DEPTH: usize = 500;

record! {
    /// A call to CUDA or HIP.
    Call {
        correlation: u64,
        start: u64,
        end: u64,
        thread: u32,
        name: u32,
        /// Ends with the call.
        stack: NodeId,
    }
}

record! {
    /// From `time` on, the thread is in `stack`.
    Move {
        time: u64,
        thread: u32,
        stack: NodeId,
        /// An [`IdleCause`].
        cause: u32,
    }
}

#[derive(Clone, Copy)]
struct Open {
    end: u64,
    name: u32,
    /// Of this span and all beneath it.
    first_end: u64,
    stack: NodeId,
    cause: IdleCause,
}

const OUTSIDE: Open = Open {
    end: u64::MAX,
    name: 0,
    first_end: u64::MAX,
    stack: NodeId::ROOT,
    cause: IdleCause::OutsideOperators,
};

struct Nester<'a> {
    names: &'a Names,
    tree: &'a mut Tree,
    thread: u32,
    open: Vec<Open>,
    /// Held back, since a later move at the same time replaces it.
    last_move: Option<Move>,
    moves: Sorter<Move>,
}

pub fn nest(
    spans: Sorted<Span>,
    names: &Names,
    tree: &mut Tree,
) -> Result<(Sorted<Call>, Sorted<Move>)> {
    let moves = Sorter::default();
    let mut nester = Nester { names, tree, thread: 0, open: Vec::new(), last_move: None, moves };
    let (mut calls, mut spans) = (Sorter::default(), spans.cursor()?);
    while let Some(span) = spans.pop()? {
        let Span { thread, start, name, correlation, .. } = span;
        nester.close_until(if thread == nester.thread { start } else { u64::MAX })?;
        nester.thread = thread;
        let entered = nester.above_top(name, span.end.0);
        if span.category == Category::Call as u32 {
            let Open { end, stack, .. } = entered;
            calls.push(Call { correlation, start, end, thread, name, stack })?;
        }
        if nester.open.len() < MAX_DEPTH {
            nester.open.push(entered);
            nester.moved(start)?;
        }
    }
    nester.close_until(u64::MAX)?;
    nester.last_move.map_or(Ok(()), |last| nester.moves.push(last))?;
    Ok((calls.finish()?, nester.moves.finish()?))
}

impl Nester<'_> {
    fn top(&self) -> Open {
        self.open.last().copied().unwrap_or(OUTSIDE)
    }

    fn above_top(&mut self, name: u32, end: u64) -> Open {
        let (top, meaning) = (self.top(), &self.names[name]);
        let cause = match top.cause {
            // Whatever these call is part of them.
            IdleCause::DataLoading | IdleCause::Collective => top.cause,
            _ => meaning.cause.unwrap_or(top.cause),
        };
        let stack = self.tree.child(top.stack, &meaning.frame);
        Open { end, name, first_end: top.first_end.min(end), stack, cause }
    }

    /// Spans need not nest: an annotation outlives the Python function that began it.
    fn close_until(&mut self, time: u64) -> Result<()> {
        while let Some(end) = self.open.last().map(|top| top.first_end).filter(|&end| end <= time) {
            let lowest = self.open.partition_point(|open| open.first_end > end);
            for survivor in self.open.split_off(lowest).into_iter().filter(|open| open.end > end) {
                let reopened = self.above_top(survivor.name, survivor.end);
                self.open.push(reopened);
            }
            self.moved(end)?;
        }
        Ok(())
    }

    fn moved(&mut self, time: u64) -> Result<()> {
        let (thread, Open { stack, cause, .. }) = (self.thread, self.top());
        match self.last_move.replace(Move { time, thread, stack, cause: cause as u32 }) {
            Some(last) if (last.time, last.thread) != (time, thread) => self.moves.push(last),
            _ => Ok(()),
        }
    }
}
