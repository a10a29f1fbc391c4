//! Instant queries of Prometheus's HTTP API, bounded in time and size.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use ureq::Agent;
use ureq::http::Uri;

use crate::failure::Kind;

const MAX_ANSWER_BYTES: u64 = 1 << 20;
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ServerUrl {
    endpoint: String,
    /// Without the password that the URL may have.
    shown: String,
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bad = "it must be like http://HOST:9090, with a path if the server has a prefix";
        let url: Uri = text.parse().map_err(|_| bad)?;
        match (url.scheme_str(), url.authority(), url.query()) {
            (Some("https"), ..) => Err("viplane has no TLS: use http://, or a local proxy"),
            (Some("http"), Some(authority), None) => Ok(Self {
                endpoint: format!(
                    "http://{authority}{}/api/v1/query",
                    url.path().trim_end_matches('/')
                ),
                shown: authority.as_str().rsplit('@').next().unwrap_or_default().into(),
            }),
            _ => Err(bad),
        }
    }
}

pub struct Prometheus {
    url: ServerUrl,
    agent: Agent,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Sample),
    Matrix(IgnoredAny),
    String(IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    /// A histogram has none.
    value: Option<Sample>,
}

#[derive(Deserialize)]
struct Sample(IgnoredAny, String);

/// It talks to the server that it is given, and to no other.
pub fn direct_agent(timeout: Duration) -> Agent {
    let config = Agent::config_builder().timeout_global(Some(timeout)).http_status_as_error(false);
    config.proxy(None).max_redirects(0).build().into()
}

impl Prometheus {
    pub fn new(url: ServerUrl, interval: Duration) -> Self {
        Self { url, agent: direct_agent(interval.clamp(LEAST_TIMEOUT, MOST_TIMEOUT)) }
    }

    /// The highest of the query's series. Messages call the query by `name`.
    pub fn share(&self, name: &str, query: &str) -> Result<f64> {
        let samples = match self.ask(query)? {
            Answer::Success { data: Data::Scalar(sample) } => vec![sample],
            Answer::Success { data: Data::Vector(all) } => {
                all.into_iter().filter_map(|series| series.value).collect()
            }
            Answer::Success { .. } => {
                let problem = format!("the {name} query gives a range or a string, not numbers");
                return Err(Kind::Usage.error(problem));
            }
            Answer::Error { error } => {
                let refused = format!("Prometheus refuses the {name} query");
                return Err(Kind::Usage.error(error.escape_debug()).context(refused));
            }
        };
        highest(name, &samples)
    }

    fn ask(&self, query: &str) -> Result<Answer> {
        let server = &self.url.shown;
        let failed =
            |error| match error {
                ureq::Error::Timeout(_) => Kind::Unavailable
                    .error(format!("Prometheus at {server} does not answer in time")),
                ureq::Error::BodyExceedsLimit(_) => Kind::Failed
                    .error("Prometheus's answer is over 1 MiB: put max() around the query"),
                _ => Kind::Unavailable
                    .error(error)
                    .context(format!("cannot reach Prometheus at {server}")),
            };
        let request = self.agent.get(&self.url.endpoint).query("query", query);
        let mut response = request.call().map_err(failed)?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let (body, status) = (body.map_err(failed)?, response.status());
        match serde_json::from_slice(&body) {
            Ok(Answer::Error { error }) if status.is_server_error() => {
                let busy = format!("Prometheus at {server} answers {status}");
                Err(Kind::Unavailable.error(error.escape_debug()).context(busy))
            }
            Ok(answer) => Ok(answer),
            Err(_) => Err(Kind::Unavailable
                .error(format!("{server} answers {status}, and not as Prometheus's API does"))),
        }
    }
}

/// Like PromQL's max(), it passes over NaN, which is what a ratio gives for an idle port.
fn highest(name: &str, samples: &[Sample]) -> Result<f64> {
    let values = samples.iter().map(|Sample(_, value)| value.parse().unwrap_or(f64::NAN));
    let numbers: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
    if let Some(wrong) = numbers.iter().find(|value| !(0.0..=1.0).contains(*value)) {
        let outside = format!("the {name} query gives a value outside 0 to 1");
        return Err(Kind::Failed.error(wrong).context(outside));
    }
    let found = if samples.is_empty() { "no data" } else { "NaN" };
    numbers.into_iter().reduce(f64::max).with_context(|| format!("the {name} query gives {found}"))
}
