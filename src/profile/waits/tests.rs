//! Made-up histories, in milliseconds.

use super::*;
use crate::policy::Lane;
use crate::profile::graph::{Frame, FrameKind, Tree};

const MS: u64 = 1_000_000;
const TRAINER: u32 = 10;
const HELPER: u32 = 11;
const CHILD: u32 = 20;
const SOCKET: u64 = 7;
const BASE_RTT_US: u32 = 100;

struct Story {
    job: Job,
    tree: Tree,
}

fn flow() -> Flow {
    Flow { peer: ([10, 0, 0, 2], 5000).into(), local_port: 6000 }
}

fn woken_by(tid: u32) -> State {
    State::Asleep(Activity::Event, Waker::Thread(tid))
}

fn on_socket() -> State {
    State::Asleep(Activity::Event, Waker::Socket(SOCKET))
}

impl Story {
    fn new(child_name: &str) -> Self {
        let mut job = Job::default();
        for (pid, tid, parent, name) in [
            (TRAINER, TRAINER, 1, "python"),
            (TRAINER, HELPER, 1, "python"),
            (CHILD, CHILD, TRAINER, child_name),
        ] {
            job.begin_process(pid, parent, name);
            job.begin_thread(pid, tid);
            job.name_thread(tid, name);
        }
        job.mark_as_driving(TRAINER);
        job.sockets.name(SOCKET, flow(), HELPER, Arrival::default());
        Self { job, tree: Tree::default() }
    }

    fn span(&mut self, tid: u32, [start, end]: [u64; 2], state: State) -> Span {
        let frame = Frame::new(FrameKind::Label, tid.to_string());
        let node = self.tree.child(crate::profile::graph::NodeId::ROOT, &frame);
        Span { start: start * MS, end: end * MS, stack: Stack { node, is_loading: false }, state }
    }

    fn did(&mut self, tid: u32, times: [u64; 2], state: State) {
        let span = self.span(tid, times, state);
        self.job.push(tid, span);
    }

    /// The helper is in a collective, which the trainer waits for.
    fn all_reduce(&mut self, times: [u64; 2], meanwhile: impl FnOnce(&mut Self)) {
        let call = self.span(HELPER, times, State::InCollective("allreduce".into()));
        self.job.enter_call(HELPER, call);
        meanwhile(self);
        self.job.leave_call(HELPER, times[1] * MS);
        self.did(TRAINER, times, woken_by(HELPER));
    }

    fn arrivals(&mut self, times: impl IntoIterator<Item = u64>, rtt_us: u32, like: Arrival) {
        for time in times {
            let (time_ns, recent_rtt_us, base_rtt_us) = (time * MS, rtt_us, BASE_RTT_US);
            let arrival = Arrival { time_ns, rtt_us, recent_rtt_us, base_rtt_us, ..like };
            self.job.sockets.arrive(SOCKET, flow(), HELPER, arrival);
        }
    }

    /// To the nearest millisecond.
    fn causes_with(mut self, holder: Option<Holder>) -> Vec<(Cause, u64)> {
        self.job.settle(0, true);
        let state = holder.map(|holder| FlowState { lane: Lane::Vip, holder });
        self.job.ledger.label_flows(u64::MAX, |_, _| state);
        let causes = self.job.account(&self.tree).causes.into_iter();
        causes.map(|(cause, parts)| (cause, (parts.values().sum::<u64>() + MS / 2) / MS)).collect()
    }

    fn causes(self) -> Vec<(Cause, u64)> {
        self.causes_with(None)
    }
}

#[test]
fn a_wait_is_charged_to_the_end_of_its_chain() {
    let storage = State::Asleep(Activity::Storage, Waker::Stranger);
    for (child, causes) in [
        ("gzip", &[(Cause::Storage, 60), (Cause::CpuContention, 10), (Cause::OtherThread, 30)][..]),
        ("pt_data_worker", &[(Cause::DataLoading, 100)]),
        ("python", &[(Cause::DataLoading, 100)]),
    ] {
        let mut story = Story::new(child);
        story.did(CHILD, [0, 160], storage.clone());
        story.did(CHILD, [160, 170], State::Queued);
        story.did(HELPER, [50, 200], woken_by(CHILD));
        story.did(TRAINER, [100, 200], woken_by(HELPER));
        assert_eq!(story.causes(), causes);
    }
}

#[test]
fn a_wait_for_another_driver_is_counted_once() {
    let mut story = Story::new("python");
    story.job.mark_as_driving(HELPER);
    story.did(HELPER, [0, 100], State::Asleep(Activity::Sleep, Waker::Timer));
    story.did(TRAINER, [0, 100], woken_by(HELPER));
    assert_eq!(story.causes(), [(Cause::Sleep, 100)]);
}

#[test]
fn a_wait_that_times_out_and_goes_on_is_one_wait() {
    let mut story = Story::new("pt_data_worker");
    story.did(TRAINER, [0, 5000], State::Asleep(Activity::Event, Waker::Timer));
    story.job.settle(5000 * MS, false);
    story.did(TRAINER, [5000, 7000], woken_by(CHILD));
    story.did(TRAINER, [7000, 7100], State::Asleep(Activity::Event, Waker::Timer));
    assert_eq!(story.causes(), [(Cause::DataLoading, 7000), (Cause::Other, 100)]);
}

#[test]
fn a_collective_that_hangs_is_found() {
    let mut story = Story::new("python");
    let call = story.span(HELPER, [0, 0], State::InCollective("allreduce".into()));
    story.job.enter_call(HELPER, call);
    story.did(TRAINER, [0, 900], State::Asleep(Activity::Event, Waker::Nobody));
    assert_eq!(story.causes(), [(Cause::Collective, 900)]);
}

#[test]
fn silence_is_the_peers_unless_the_job_had_no_cpu() {
    let mut story = Story::new("python");
    story.all_reduce([0, 305], |story| {
        story.did(HELPER, [1, 51], State::Queued);
        // A delayed ACK, which must not pass for a queue.
        story.arrivals([250], 100, Arrival::default());
        story.arrivals([251], 40_000, Arrival::default());
        story.arrivals(252..=300, 100, Arrival::default());
    });
    let expected = [
        (Cause::SlowPeer, 198),
        (Cause::Transfer, 52),
        (Cause::Collective, 5),
        (Cause::CpuContention, 50),
    ];
    assert_eq!(story.causes(), expected);
}

#[test]
fn a_standing_queue_is_congestion_unless_viplane_made_it() {
    for (holder, cause) in [
        (None, Cause::Congestion),
        (Some(Holder::Fabric), Cause::Congestion),
        (Some(Holder::Viplane), Cause::Viplane),
    ] {
        let mut story = Story::new("python");
        story.all_reduce([0, 240], |it| {
            it.arrivals([60, 120, 180, 240], 60_000, Arrival::default())
        });
        assert_eq!(story.causes_with(holder), [(cause, 240)]);
    }
}

#[test]
fn a_retransmission_timeout_is_the_networks() {
    let mut story = Story::new("python");
    story.arrivals([210], 100, Arrival { retransmits: 1, ..Arrival::default() });
    story.did(TRAINER, [0, 210], on_socket());
    assert_eq!(story.causes(), [(Cause::Congestion, 210)]);
}

#[test]
fn a_slow_answer_to_a_lone_request_is_not_congestion() {
    for (is_streaming, cause) in [(false, Cause::SlowPeer), (true, Cause::Congestion)] {
        let mut story = Story::new("python");
        story.arrivals([30], 30_000, Arrival { is_streaming, ..Arrival::default() });
        story.did(TRAINER, [0, 30], on_socket());
        assert!(story.causes().iter().any(|&(found, ms)| found == cause && ms > 25));
    }
}

#[test]
fn work_is_waited_for_only_once() {
    let (mut streams, [a, b]) = (Streams::default(), [3, 4].map(StreamId::Handle));
    let stack = crate::profile::graph::NodeId::ROOT;
    let work = |name: &str, stream, time_ns| Work { name: name.into(), stack, stream, time_ns };
    let named = |pending: streams::Pending| {
        (pending.cause().0, pending.cause().1.map(|work| work.name.to_string()).unwrap_or_default())
    };
    streams.queue_collective(work("allreduce", b, 1));
    streams.launch(work("its own kernel", b, 2));
    streams.record_event(9, b);
    streams.order_after(a, 9);
    assert_eq!(named(streams.await_event(9)), (Cause::Collective, "allreduce".into()));
    streams.launch(work("matmul", a, 3));
    assert_eq!(named(streams.await_stream(a)), (Cause::Gpu, "matmul".into()));
    assert_eq!(named(streams.await_device()), (Cause::Gpu, String::new()));
}
