//! Turns what Prometheus knows of a switch into hints of congestion.
//!
//! The daemon cuts bulk at each report, and Prometheus gives the same sample until its next scrape.
//! A query's answer does not say when it was scraped, so a reading that equals the last is taken
//! to be the same one. It is given again only when its hint would otherwise expire, because a
//! buffer that stays full also reads the same each time.

mod prometheus;

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use crate::daemon::socket::{self, HintRequest, Lifetime, Request};
use crate::policy::Hint;
pub use prometheus::{Prometheus, ServerUrl, direct_agent};

// In intervals. They lie to either side of the third poll, which may be early or late.
const REPEAT_AFTER: f64 = 2.5;
const LIFETIME: f64 = 3.5;

pub struct Queries {
    pub buffer: Option<String>,
    pub ecn: Option<String>,
}

pub struct Collector {
    server: Prometheus,
    queries: Queries,
    tier: u8,
    interval: Duration,
    run_dir: PathBuf,
    given: Option<(Hint, Instant)>,
}

impl Collector {
    pub fn new(
        server: Prometheus,
        queries: Queries,
        tier: u8,
        interval: Duration,
        run_dir: PathBuf,
    ) -> Self {
        Self { server, queries, tier, interval, run_dir, given: None }
    }

    /// If either query fails there is no hint, since half a report could pass for a clear one.
    pub fn poll(&mut self) -> Result<()> {
        let share = |name, query: &Option<String>| {
            query.as_ref().map(|query| self.server.share(name, query)).transpose()
        };
        let (buffer, ecn) =
            (share("buffer", &self.queries.buffer)?, share("ecn", &self.queries.ecn)?);
        let hint = Hint::Congestion { tier: self.tier, buffer, ecn };
        if self.is_news(&hint, Instant::now()) {
            self.give(hint)?;
        }
        Ok(())
    }

    fn is_news(&self, hint: &Hint, now: Instant) -> bool {
        self.given.as_ref().is_none_or(|(last, then)| {
            last != hint || now - *then >= self.interval.mul_f64(REPEAT_AFTER)
        })
    }

    fn give(&mut self, hint: Hint) -> Result<()> {
        let (now, at) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64());
        let lifetime = Some(Lifetime(self.interval.mul_f64(LIFETIME)));
        let request = HintRequest { hint: hint.clone(), job: None, lifetime, at: Some(at) };
        self.given = None;
        socket::ask(&self.run_dir, &Request::Hint(request))?;
        self.given = Some((hint, now));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_reading_is_repeated_only_at_the_last_poll_before_it_expires() {
        let (interval, start) = (Duration::from_secs(5), Instant::now());
        let server = Prometheus::new("http://unused.invalid".parse().unwrap(), interval);
        let queries = Queries { buffer: None, ecn: None };
        let mut collector = Collector::new(server, queries, 0, interval, PathBuf::new());
        let reading = |share| Hint::Congestion { tier: 0, buffer: Some(share), ecn: None };
        collector.given = Some((reading(0.5), start));
        let at_polls =
            |share| [1, 2, 3].map(|n| collector.is_news(&reading(share), start + interval * n));
        assert_eq!([at_polls(0.5), at_polls(0.6)], [[false, false, true], [true; 3]]);
    }
}
