//! Reads dcgm-exporter's page of metrics.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use ureq::Agent;
use ureq::http::Uri;

use super::TIMEOUT;
use super::series::{Counter, Reading};

const MAX_PAGE_BYTES: u64 = 4 << 20;

/// With what turns each into the counter's unit.
const METRICS: [(&str, Counter, f64); 10] = [
    ("DCGM_FI_DEV_GPU_UTIL", Counter::Busy, 1.0),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Counter::EngineActive, 100.0),
    ("DCGM_FI_PROF_SM_ACTIVE", Counter::SmActive, 100.0),
    ("DCGM_FI_PROF_SM_OCCUPANCY", Counter::SmOccupancy, 100.0),
    ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Counter::TensorActive, 100.0),
    ("DCGM_FI_DEV_MEM_COPY_UTIL", Counter::MemoryBusy, 1.0),
    ("DCGM_FI_PROF_DRAM_ACTIVE", Counter::MemoryActive, 100.0),
    ("DCGM_FI_DEV_FB_USED", Counter::MemoryUsed, 1.0),
    ("DCGM_FI_DEV_SM_CLOCK", Counter::SmClock, 1.0),
    ("DCGM_FI_DEV_MEM_CLOCK", Counter::MemoryClock, 1.0),
];

#[derive(Clone)]
pub struct ExporterUrl(Uri);

impl FromStr for ExporterUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bad = "it must be like http://HOST:9400 or http://HOST:9400/metrics";
        let url: Uri = text.parse().map_err(|_| bad)?;
        match (url.scheme_str(), url.authority(), url.path()) {
            (Some("https"), ..) => Err("viplane has no TLS: use http://, or a local proxy"),
            (Some("http"), Some(server), "/") => {
                format!("http://{server}/metrics").parse().map(Self).map_err(|_| bad)
            }
            (Some("http"), Some(_), _) => Ok(Self(url)),
            _ => Err(bad),
        }
    }
}

pub struct Exporter {
    url: Uri,
    agent: Agent,
}

impl Exporter {
    pub fn new(ExporterUrl(url): ExporterUrl) -> Self {
        Self { url, agent: crate::collect::direct_agent(TIMEOUT) }
    }

    pub fn read(&self) -> Result<Vec<Reading>> {
        let mut response = self.agent.get(&self.url).call()?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let page = response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_vec()?;
        Ok(String::from_utf8_lossy(&page).lines().filter_map(reading).collect())
    }
}

/// Without the password that the URL may have.
impl fmt::Display for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.url.authority().and_then(|all| all.as_str().rsplit('@').next());
        write!(f, "dcgm-exporter at {}", server.unwrap_or_default())
    }
}

/// From a line such as `NAME{gpu="0",UUID="…"} 12`.
fn reading(line: &str) -> Option<Reading> {
    let (name, rest) = line.split_once('{')?;
    let &(_, counter, scale) = METRICS.iter().find(|(known, ..)| *known == name)?;
    let (labels, value) = rest.rsplit_once('}')?;
    // A quote within a value is escaped, so only a label's own value can follow `="`.
    let label = |opening: &str| {
        let value = labels.split(',').find_map(|label| label.trim().strip_prefix(opening));
        value?.strip_suffix('"')
    };
    let gpu = match (label("gpu=\"")?, label("GPU_I_ID=\"")) {
        (gpu, None | Some("")) => gpu.into(),
        (gpu, Some(instance)) => format!("{gpu}/{instance}"),
    };
    Reading::parse(&gpu, counter, value.split_whitespace().next()?, scale)
}
