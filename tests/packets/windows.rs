//! One bulk TCP connection, played a round trip at a time, in either direction.

use std::time::Duration;

use viplane::control::Time;
use viplane::datapath::{LEASE, LaneTotals, ShaperKind};
use viplane::policy::Direction::{self, Egress, Ingress};

use crate::frame::{ACK, ECE, ETHERNET_BYTES, Frame, SYN};
use crate::rig::{LINK, MS, Rig, Sent};

const SCALE: u8 = 2;
const OFFERED: u32 = 10_000 << SCALE;
const SEGMENT: u32 = 1400;
const LEAST: u32 = 3000;
const BASE: Duration = Duration::from_micros(50);
const NO_QUEUE: Duration = Duration::ZERO;

struct Connection {
    rig: Rig,
    way: Direction,
    sent: u32,
    /// As the sender was last shown it.
    window: u32,
    signed: bool,
    ack_flags: u8,
    last_ack: Duration,
}

impl Connection {
    fn open(way: Direction, shaper: ShaperKind, signed: bool) -> Self {
        let rig = Rig::new(
            shaper,
            "[[rule]]\nlane = 'bulk'\nport = 2049\n[[rule]]\nlane = 'vip'\nport = 1",
        );
        // Sequence numbers wrap during the test.
        let sent = u32::MAX - 100_000;
        let mut connection =
            Self { rig, way, sent, window: OFFERED, signed, ack_flags: ACK, last_ack: NO_QUEUE };
        let options =
            [&[1, 3, 3, SCALE], &connection.frame(Time::default()).options[12..]].concat();
        let syn = Frame { flags: SYN, seq: sent - 1, options, ..connection.frame(Time::default()) };
        connection.pass(&syn, true);
        connection.rig.advance(BASE / 2);
        connection.pass(&Frame { flags: SYN | ACK, seq: 0, ack_seq: sent, ..syn }, false);
        connection.rig.advance(BASE / 2);
        connection.trips(20, NO_QUEUE, NO_QUEUE);
        connection
    }

    /// With the timestamp of the moment when it was made.
    fn frame(&self, made: Time) -> Frame {
        let timestamp = (made.nanos() / 1_000_000) as u32;
        let mut options = [[1, 1, 8, 10], timestamp.to_be_bytes(), [0; 4]].concat();
        if self.signed {
            options.extend([&[1, 1, 19, 18][..], &[0; 16]].concat());
        }
        Frame { window: (OFFERED >> SCALE) as u16, options, ..Frame::to("10.1.0.2:2049") }
    }

    /// Checks that nothing but the window changed, and that the checksum followed it.
    fn pass(&self, frame: &Frame, from_sender: bool) -> (Sent, u16) {
        let leaves = from_sender == (self.way == Egress);
        let frame = if leaves { frame.clone() } else { frame.reversed() };
        let sent = if leaves { self.rig.send(&frame) } else { self.rig.receive(&frame) };
        let at = ETHERNET_BYTES + 20 + 14;
        let window = u16::from_be_bytes([sent.frame[at], sent.frame[at + 1]]);
        assert_eq!(sent.frame, Frame { window, ..frame }.bytes());
        (sent, window)
    }

    /// The sender fills its window in each. Returns the last window.
    fn trips(&mut self, count: usize, forward: Duration, back: Duration) -> u32 {
        for _ in 0..count {
            let (edge, made) = (self.sent.wrapping_add(self.window), self.rig.now);
            if self.way == Ingress {
                self.rig.advance(BASE / 2 + forward);
            }
            let mut held = NO_QUEUE;
            for _ in 0..self.window / SEGMENT {
                let data = Frame { seq: self.sent, ..self.frame(made) };
                held = self.pass(&data.carrying(vec![1; SEGMENT as usize]), true).0.delay;
                self.sent = self.sent.wrapping_add(SEGMENT);
            }
            let made = made + held + BASE / 2 + forward;
            if self.way == Egress {
                self.rig.advance(held + BASE + forward + back);
            }
            let ack = Frame { ack_seq: self.sent, flags: self.ack_flags, ..self.frame(made) };
            let (sent, window) = self.pass(&ack, false);
            (self.window, self.last_ack) = (u32::from(window) << SCALE, sent.delay);
            if self.way == Ingress {
                self.rig.advance(sent.delay + BASE / 2 + back);
            }

            let moved = self.sent.wrapping_add(self.window).wrapping_sub(edge) as i32;
            assert!(moved > -(1 << SCALE), "the window's edge moved back");
            assert!((2 * SEGMENT..=OFFERED).contains(&self.window), "a window of {}", self.window);
        }
        self.window
    }

    fn totals(&self) -> LaneTotals {
        self.rig.totals().lanes[self.way].bulk
    }
}

fn each_way(test: impl Fn(Connection)) {
    for way in [Egress, Ingress] {
        test(Connection::open(way, ShaperKind::Edt, false));
    }
}

#[test]
fn the_window_gives_way_to_a_queue_and_comes_back() {
    each_way(|mut connection| {
        assert_eq!(connection.window, OFFERED);
        assert_eq!(connection.trips(6, MS * 5, NO_QUEUE), LEAST);
        assert!(connection.totals().fabric_queue_ns > 4_000_000);
        assert_eq!(connection.trips(100, NO_QUEUE, NO_QUEUE), OFFERED);
    });
}

#[test]
fn a_queue_on_the_way_back_is_no_reason_to_yield() {
    each_way(|mut connection| assert_eq!(connection.trips(20, NO_QUEUE, MS * 5), OFFERED));
}

#[test]
fn a_queue_that_never_answers_becomes_the_base() {
    each_way(|mut connection| {
        let end = connection.rig.now + Duration::from_secs(5);
        while connection.rig.now < end {
            connection.trips(1, MS * 20, NO_QUEUE);
        }
        assert_eq!(connection.trips(20, MS * 20, NO_QUEUE), OFFERED);
    });
}

#[test]
fn a_burst_that_arrives_holds_a_reads_acks() {
    let mut connection = Connection::open(Ingress, ShaperKind::Edt, false);
    connection.rig.plans.ingress.expected_burst_bytes = 10_000_000;
    connection.rig.advance(NO_QUEUE);
    connection.rig.receive(&Frame::to("10.1.0.3:1").carrying(vec![1; 1400]).reversed());
    assert_eq!(connection.trips(2, NO_QUEUE, NO_QUEUE), LEAST);
    assert!(connection.last_ack > MS, "{:?}", connection.last_ack);
}

#[test]
fn the_fabrics_marks_lower_the_window() {
    let mut connection = Connection::open(Egress, ShaperKind::Edt, false);
    connection.ack_flags |= ECE;
    assert!(connection.trips(30, NO_QUEUE, NO_QUEUE) < OFFERED / 4);
    assert_eq!(connection.totals().fabric_marks, 30);
}

#[test]
fn a_loss_lowers_the_window() {
    let mut connection = Connection::open(Ingress, ShaperKind::Edt, false);
    for _ in 0..30 {
        connection.sent = connection.sent.wrapping_add(1);
        connection.window -= 1;
        connection.trips(1, NO_QUEUE, NO_QUEUE);
    }
    assert!(connection.window < OFFERED / 4, "{}", connection.window);
    assert_eq!(connection.totals().losses, 30);
}

#[test]
fn the_window_opens_when_the_lease_runs_out() {
    each_way(|mut connection| {
        assert_eq!(connection.trips(6, MS * 5, NO_QUEUE), LEAST);
        connection.rig.advance_with_no_daemon(LEASE);
        let ack = Frame { ack_seq: connection.sent, ..connection.frame(connection.rig.now) };
        assert_eq!(connection.pass(&ack, false).1, ack.window);
    });
}

#[test]
fn a_signed_or_observed_connection_keeps_its_window() {
    for (shaper, signed) in [(ShaperKind::Edt, true), (ShaperKind::None, false)] {
        for way in [Egress, Ingress] {
            assert_eq!(Connection::open(way, shaper, signed).trips(6, MS * 5, NO_QUEUE), OFFERED);
        }
    }
}

#[test]
fn a_read_leaves_the_siding_before_a_burst_ends() {
    for (expected_ms, waits) in [(30, true), (2, false)] {
        let mut read = Connection::open(Ingress, ShaperKind::Edt, false);
        read.rig.plans.ingress.expected_burst_bytes = LINK.bytes_in(MS * expected_ms);
        read.rig.advance(MS);
        let tensor = Frame::to("10.1.0.3:1").carrying(vec![1; 1400]).reversed();
        (0..10).for_each(|_| drop(read.rig.receive(&tensor)));
        let waited =
            (0..8).any(|_| read.trips(1, NO_QUEUE, NO_QUEUE) > 0 && !read.last_ack.is_zero());
        assert_eq!(waited, waits, "with {expected_ms} ms to go");
    }
}

#[test]
fn data_that_a_rounded_window_allowed_ends_no_round_trip() {
    let mut read = Connection::open(Ingress, ShaperKind::Edt, false);
    let plan = &mut read.rig.plans.ingress;
    plan.lanes.bulk.steering.as_mut().unwrap().least_window += 1;
    plan.siding_rate = None;
    let rounded = LEAST + (1 << SCALE);
    assert_eq!(read.trips(6, MS * 5, NO_QUEUE), rounded);

    let send = |read: &Connection, offset: u32, bytes: u32| {
        let data = Frame {
            seq: read.sent.wrapping_add(offset),
            ..read.frame(read.rig.now.before(MS * 5))
        };
        read.pass(&data.carrying(vec![1; bytes as usize]), true);
    };
    send(&read, 0, SEGMENT);
    read.pass(
        &Frame { ack_seq: read.sent.wrapping_add(SEGMENT), ..read.frame(read.rig.now) },
        false,
    );
    send(&read, SEGMENT, rounded - SEGMENT);
    read.rig.advance(MS * 5);
    let before = read.totals().yields;
    send(&read, rounded, SEGMENT);
    assert_eq!(read.totals().yields, before + 1);
}

#[test]
fn a_flow_that_awaits_the_siding_may_send_no_more_until_all_is_acknowledged() {
    let mut write = Connection::open(Egress, ShaperKind::Edt, false);
    write.rig.plans.egress.siding_rate = None;
    assert_eq!(write.trips(6, MS * 5, NO_QUEUE), LEAST);
    let mut window_after_half = |siding_rate| {
        write.rig.plans.egress.siding_rate = siding_rate;
        let data = Frame { seq: write.sent, ..write.frame(write.rig.now) };
        write.pass(&data.carrying(vec![1; 2 * SEGMENT as usize]), true);
        write.rig.advance(MS * 5);
        let mut ack = || {
            write.sent = write.sent.wrapping_add(SEGMENT);
            let ack = Frame { ack_seq: write.sent, ..write.frame(write.rig.now) };
            u32::from(write.pass(&ack, false).1) << SCALE
        };
        [ack(), ack()]
    };
    assert_eq!(window_after_half(None), [LEAST, LEAST]);
    assert_eq!(window_after_half(Some(LINK.scaled(0.01))), [LEAST - SEGMENT, LEAST]);
}
