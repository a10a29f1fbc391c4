//! Works out what a job waited for. It is told what happened, and does no I/O.
//!
//! Most of a job's threads are idle most of the time, so only those that *drive* it count: the
//! ones that launch GPU work or start collectives. Their waits seldom name a cause, though: a wait
//! for a collective and one for a batch are both a sleep on a lock or a pipe. So a wait is charged
//! to what the thread that ended it was doing meanwhile, and if that one waited too, to what *its*
//! waker was doing. The chain ends at a CPU, a disk, a timer, a GPU or the network. A wait for
//! another driving thread is not counted, since that thread's own time is.

mod cause;
mod job;
mod ledger;
mod network;
mod streams;
#[cfg(test)]
mod tests;
mod thread;

pub use cause::{Cause, Holder};
pub use job::Job;
pub use ledger::{Account, Book, Charge, FlowState, Part};
pub use network::{Arrival, Flow};
pub use streams::{StreamId, Streams, Work};
pub use thread::{Activity, Span, Stack, State, Waker, is_loader_name};
