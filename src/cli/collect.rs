use std::time::{Duration, Instant};

use anyhow::Result;

use super::{RunDirArg, tell};
use crate::collect::{Collector, Prometheus, Queries, ServerUrl};
use crate::policy::MAX_TIERS;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("queries").required(true).multiple(true))]
pub struct Args {
    /// The server, such as http://prometheus:9090 (there is no TLS)
    #[arg(long, value_name = "URL")]
    prometheus: ServerUrl,
    /// The nearest tier that lies beyond the switch
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..MAX_TIERS as i64))]
    tier: u8,
    /// A query for how full its buffer is, from 0 to 1
    #[arg(long, value_name = "QUERY", group = "queries")]
    buffer: Option<String>,
    /// A query for the share of packets that it marks, from 0 to 1
    #[arg(long, value_name = "QUERY", group = "queries")]
    ecn: Option<String>,
    /// How often to ask, from 100ms to 1h
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = interval)]
    interval: Duration,
    /// Ask once, and say by the exit code whether a hint was given
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    place: RunDirArg,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or_else(|| "it must be a time from 100ms to 1h".into())
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { prometheus, tier, buffer, ecn, interval, once, place } = self;
        let (server, queries) = (Prometheus::new(prometheus, interval), Queries { buffer, ecn });
        let mut collector = Collector::new(server, queries, tier, interval, place.run_dir);
        if once {
            return collector.poll();
        }
        let mut last_cause = None;
        loop {
            let began = Instant::now();
            let trouble = collector.poll().err();
            // Only the outermost message, since the details may differ at each poll.
            let cause = trouble.as_ref().map(ToString::to_string);
            match trouble {
                _ if cause == last_cause => {}
                Some(error) => tell(format_args!("{error:#}")),
                None => tell("reporting again"),
            }
            last_cause = cause;
            std::thread::sleep(interval.saturating_sub(began.elapsed()));
        }
    }
}
