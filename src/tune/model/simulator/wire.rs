//! The bottleneck: a queue that drops at its tail.

use std::time::Duration;

use crate::control::Time;
use crate::policy::Rate;

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub rate: Rate,
    pub base_rtt: Duration,
    /// The mean of what the hosts add to a round trip at random.
    pub noise: Duration,
    /// The longest queue.
    pub buffer: Duration,
    /// The idle time that it saves up, if it is a token bucket.
    pub credit: Duration,
}

pub struct Wire {
    pub link: Link,
    free_at: Time,
    last_answer: Time,
    random: fastrand::Rng,
}

/// When the sender learns what became of a packet.
pub struct Answer {
    pub at: Time,
    pub is_lost: bool,
}

impl Wire {
    pub fn new(link: Link, seed: u64) -> Self {
        let (free_at, last_answer) = Default::default();
        Self { link, free_at, last_answer, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn carry(&mut self, now: Time, bytes: u32) -> Answer {
        let Link { rate, base_rtt, noise, buffer, credit } = self.link;
        let done = self.free_at.max(now.before(credit)) + rate.time_for(bytes.into());
        let is_lost = self.free_at > now && done > now + buffer;
        if !is_lost {
            self.free_at = done;
        }
        let noise = -(1.0 - self.random.f32()).ln() * noise.as_nanos() as f32;
        let at = self.free_at.max(now) + base_rtt + Duration::from_nanos(noise as u64);
        // Answers keep their order.
        self.last_answer = at.max(self.last_answer + Duration::from_nanos(1));
        Answer { at: self.last_answer, is_lost }
    }
}
