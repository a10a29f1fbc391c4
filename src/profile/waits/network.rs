//! Tells a slow network from a silent peer, by when a socket's segments arrived.
//!
//! A network can explain a gap of a round trip or two, or one that follows a loss. For the rest of
//! a gap the peer had nothing to send. The network's part is congestion if even the *shortest*
//! round trip of the wait was well above the path's own: a queue that the job's burst builds has
//! drained by the next burst, and other people's has not.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use super::Cause;

/// Arrivals this close make one run. They are reported a millisecond apart at most.
const RUN_GAP_NS: u64 = 2_000_000;
const LONGEST_RUN_NS: u64 = 50_000_000;
const MAX_RUNS: usize = 4096;
const MAX_SOCKETS: usize = 32_768;
/// A short wait is judged with the round trips before it.
const LOOK_BACK_NS: u64 = 100_000_000;
/// A queue counts once it doubles the round trip, within these bounds.
const TELLING_QUEUE_US: [u32; 2] = [250, 2000];

/// As the daemon knows it too, even behind source NAT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub peer: SocketAddr,
    pub local_port: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub time_ns: u64,
    /// The round trip: smoothed, the least since the last arrival, and the least ever.
    pub rtt_us: u32,
    pub recent_rtt_us: u32,
    pub base_rtt_us: u32,
    /// Since the connection began.
    pub retransmits: u32,
    pub had_hole: bool,
    /// The answer to a lone request is timed with the peer's thinking. A stream's is not.
    pub is_streaming: bool,
}

struct Run {
    start: u64,
    end: u64,
    rtt_us: u32,
    least_rtt_us: u32,
    follows_loss: bool,
    is_streaming: bool,
}

struct Socket {
    flow: Flow,
    /// The thread that last read it.
    tid: u32,
    last: Arrival,
    runs: VecDeque<Run>,
}

/// A share of a wait.
pub type Share = (Cause, Option<Flow>, u64);

#[derive(Default)]
pub struct Sockets(HashMap<u64, Socket>);

impl Sockets {
    /// `state` is how it stands. Nothing has arrived.
    pub fn name(&mut self, id: u64, flow: Flow, tid: u32, state: Arrival) {
        if self.0.len() >= MAX_SOCKETS {
            let mut times: Vec<_> = self.0.values().map(|socket| socket.last.time_ns).collect();
            let median = *times.select_nth_unstable(MAX_SOCKETS / 2).1;
            self.0.retain(|_, socket| socket.last.time_ns > median);
        }
        self.0.insert(id, Socket { flow, tid, last: state, runs: VecDeque::new() });
    }

    pub fn arrive(&mut self, id: u64, flow: Flow, tid: u32, arrival: Arrival) {
        if self.0.get(&id).is_none_or(|socket| socket.flow != flow) {
            self.name(id, flow, tid, arrival);
        }
        let Some(socket) = self.0.get_mut(&id) else { return };
        let Arrival { time_ns: now, rtt_us, recent_rtt_us, is_streaming, .. } = arrival;
        let follows_loss = arrival.had_hole || arrival.retransmits != socket.last.retransmits;
        (socket.tid, socket.last) = (tid, arrival);
        match socket.runs.back_mut() {
            Some(run) if now < run.end + RUN_GAP_NS && now < run.start + LONGEST_RUN_NS => {
                run.end = run.end.max(now);
                run.least_rtt_us = run.least_rtt_us.min(recent_rtt_us);
                run.follows_loss |= follows_loss;
                run.is_streaming |= is_streaming;
            }
            _ => socket.runs.push_back(Run {
                start: now,
                end: now,
                rtt_us,
                least_rtt_us: recent_rtt_us,
                follows_loss,
                is_streaming,
            }),
        }
        socket.runs.drain(..socket.runs.len().saturating_sub(MAX_RUNS));
    }

    /// A wait for one socket. `None` if it is unknown.
    pub fn split_wait(&self, id: u64, from: u64, to: u64) -> Option<Vec<Share>> {
        let socket = self.0.get(&id)?;
        let path = Path::of(socket, from, to, false);
        let (mut shares, reached) = split(&[path], from, to, |_, _| 0);
        // The arrival that ended it came too soon after another to be reported, or none has.
        let cause = if to - reached < RUN_GAP_NS { path.cause(false) } else { Cause::SlowPeer };
        shares.push((cause, Some(socket.flow), to - reached));
        Some(shares)
    }

    /// A collective on the sockets whose readers `carries` picks. `stalled` says for how much of
    /// a span those threads had no CPU: a peer cannot answer what has not been sent.
    pub fn split_collective(
        &self,
        carries: impl Fn(u32) -> bool,
        (from, to): (u64, u64),
        stalled: impl Fn(u64, u64) -> u64,
    ) -> Vec<Share> {
        let used = self.0.values().filter(|one| one.last.time_ns > from && carries(one.tid));
        // A collective has several exchanges, and in some the peer is already waiting.
        let paths: Vec<_> = used.map(|socket| Path::of(socket, from, to, true)).collect();
        let (mut shares, reached) = split(&paths, from, to, stalled);
        shares.push((Cause::Collective, None, to - reached));
        shares
    }
}

impl Socket {
    fn runs_within(&self, from: u64, to: u64) -> impl Iterator<Item = &Run> + Clone {
        let later = self.runs.range(self.runs.partition_point(|run| run.end <= from)..);
        later.take_while(move |run| run.start <= to)
    }
}

/// A socket's path during one wait.
#[derive(Clone, Copy)]
struct Path<'a> {
    socket: &'a Socket,
    is_well_timed: bool,
    has_queue: bool,
}

impl<'a> Path<'a> {
    fn of(socket: &'a Socket, from: u64, to: u64, is_collective: bool) -> Self {
        let runs = socket.runs_within(from.saturating_sub(LOOK_BACK_NS), to);
        let is_well_timed = is_collective || runs.clone().any(|run| run.is_streaming);
        let least = runs.map(|run| run.least_rtt_us).min().unwrap_or_default();
        let base = socket.last.base_rtt_us;
        let telling = base.clamp(TELLING_QUEUE_US[0], TELLING_QUEUE_US[1]);
        let has_queue = is_well_timed && least.saturating_sub(base) >= telling;
        Self { socket, is_well_timed, has_queue }
    }

    fn cause(&self, follows_loss: bool) -> Cause {
        if self.has_queue || follows_loss { Cause::Congestion } else { Cause::Transfer }
    }

    /// The longest gap before the run that the network explains.
    fn allowance_ns(&self, run: &Run) -> u64 {
        let base_us = self.socket.last.base_rtt_us.min(run.rtt_us);
        let rtt_us = if self.is_well_timed { run.rtt_us } else { base_us };
        if run.follows_loss { u64::MAX } else { 2000 * u64::from(rtt_us) + RUN_GAP_NS }
    }
}

/// Up to the last arrival, whose time is also given. A gap goes to the socket that ended it.
fn split(
    paths: &[Path<'_>],
    from: u64,
    to: u64,
    stalled: impl Fn(u64, u64) -> u64,
) -> (Vec<Share>, u64) {
    let mut runs: Vec<_> = paths
        .iter()
        .flat_map(|path| path.socket.runs_within(from, to).map(move |run| (run, path)))
        .collect();
    runs.sort_by_key(|(run, _)| run.start);
    let (mut shares, mut reached) = (Vec::new(), from);
    for (run, path) in runs {
        let (flow, end) = (Some(path.socket.flow), run.end.clamp(reached, to));
        let silence = run.start.saturating_sub(reached).saturating_sub(path.allowance_ns(run));
        let own = if silence > 0 { stalled(reached, run.start).min(silence) } else { 0 };
        shares.extend([
            (path.cause(run.follows_loss), flow, end - reached - silence),
            (Cause::SlowPeer, flow, silence - own),
            (Cause::CpuContention, None, own),
        ]);
        reached = end;
    }
    (shares, reached)
}
