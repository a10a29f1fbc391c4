//! The job's side of the simulation.

use std::collections::VecDeque;
use std::time::Duration;

use super::sender::Sender;
use super::{Event, Simulator, World};
use crate::control::Time;

const NOTICE_BYTES: u32 = 100;

/// A gap, and the collective after it.
#[derive(Clone, Copy, Debug)]
pub struct Beat {
    pub gap: Duration,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub rounds: u32,
    /// Before each round.
    pub pause: Duration,
    /// The most that it has in flight, as the link's time.
    pub window: Duration,
    /// Otherwise it is a neighbour's, and shows only as a queue.
    pub is_local: bool,
}

#[derive(Default)]
pub struct Progress {
    beats: VecDeque<Beat>,
    /// The start and the end of the gap that the job is in.
    pub gap: Option<(Time, Time)>,
    /// Of the collective in progress.
    began: Option<Time>,
    rounds_left: u32,
    round_bytes: u64,
    /// When the other direction is through with this round.
    round_due: Time,
    unsent: u64,
    sender: Sender,
}

impl Progress {
    pub fn new(World { link, job, .. }: &World) -> Self {
        let window = link.rate.bytes_in(job.window.min(link.buffer) + link.base_rtt);
        Self { sender: Sender::with_window(window), ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.gap.is_none() && self.began.is_none()
    }
}

impl Simulator {
    /// In place of the collectives that have not begun.
    pub fn schedule(&mut self, beats: impl IntoIterator<Item = Beat>) {
        self.progress.beats = beats.into_iter().collect();
        if self.progress.began.is_none() {
            self.next_gap();
        }
    }

    fn next_gap(&mut self) {
        (self.progress.began, self.progress.gap) = (None, None);
        if let Some(next) = self.progress.beats.front() {
            self.begin_gap(self.now, self.now + next.gap);
        }
    }

    pub(super) fn begin_gap(&mut self, start: Time, end: Time) {
        (self.progress.gap, self.calm) = (Some((start, end)), None);
        self.at(end, Event::GapEnds);
    }

    pub(super) fn end_gap(&mut self) {
        let (progress, rounds) = (&mut self.progress, self.world.job.rounds);
        // The event may be of a gap that has been shortened since.
        let ended = progress.gap.take_if(|(_, end)| *end <= self.now);
        let Some(beat) = ended.and_then(|_| progress.beats.pop_front()) else { return };
        (progress.began, progress.rounds_left) = (Some(self.now), rounds);
        progress.round_bytes = beat.bytes.div_ceil(rounds.into()).max(1);
        let answer = self.wire.carry(self.now, NOTICE_BYTES);
        self.at(answer.at, Event::RoundBegins);
    }

    pub(super) fn begin_round(&mut self) {
        let (progress, link) = (&mut self.progress, &self.world.link);
        progress.rounds_left -= 1;
        progress.unsent = progress.round_bytes;
        progress.round_due = self.now + link.rate.time_for(progress.round_bytes);
        self.send_vip();
    }

    fn send_vip(&mut self) {
        let World { link, job, .. } = self.world;
        let most = link.rate.bytes_in(job.window + link.base_rtt);
        let window = most.min(self.progress.sender.window as u64).max(2);
        let largest = self.largest_packet().min(window / 2);
        while self.progress.unsent > 0 && self.progress.sender.in_flight() + largest <= window {
            let bytes = self.progress.unsent.min(largest) as u32;
            self.progress.unsent -= u64::from(bytes);
            self.progress.sender.send(bytes, self.now, Duration::ZERO);
            if job.is_local && !self.is_ingress() {
                self.meter_vip(bytes);
            }
            let answer = self.wire.carry(self.now, bytes);
            self.at(answer.at, Event::VipAnswered { bytes, is_lost: answer.is_lost });
        }
    }

    fn meter_vip(&mut self, bytes: u32) {
        self.shaper.send_vip(self.clock(), bytes);
        if let Some(classes) = &mut self.classes {
            classes.charge_link(self.now, self.controller.plan(), bytes);
        }
    }

    pub(super) fn vip_answered(&mut self, bytes: u32, is_lost: bool) {
        let timed = self.progress.sender.hear(bytes, is_lost, self.controller.settings().mtu);
        let (delivered, lost) = if is_lost { (0, bytes) } else { (bytes, 0) };
        self.progress.unsent += u64::from(lost);
        self.score.vip_bytes += u64::from(delivered);
        if self.world.job.is_local {
            self.sample.fabric.delivered_bytes += u64::from(delivered);
            if self.is_ingress() {
                self.meter_vip(delivered);
            } else {
                self.see_ack(timed.map(|timed| self.now - timed.since), is_lost);
            }
        }
        self.send_vip();
        if self.progress.sender.in_flight() == 0 {
            self.at(self.now.max(self.progress.round_due), Event::RoundEnds);
        }
    }

    pub(super) fn end_round(&mut self) {
        if self.progress.rounds_left > 0 {
            return self.at(self.now + self.world.job.pause, Event::RoundBegins);
        }
        self.score.collectives.extend(self.progress.began.map(|began| self.now - began));
        self.next_gap();
    }

    fn see_ack(&mut self, round_trip: Option<Duration>, is_lost: bool) {
        // No bytes, so that the burst lasts while its data is in flight.
        if self.has_burst_since(self.now) {
            self.shaper.send_vip(self.clock(), 0);
        }
        let fabric = &mut self.sample.fabric;
        fabric.losses += u64::from(is_lost);
        if let Some(round_trip) = round_trip {
            fabric.round_trips += 1;
            fabric.queue += round_trip.saturating_sub(self.world.link.base_rtt);
        }
    }
}
