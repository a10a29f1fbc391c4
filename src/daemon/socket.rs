//! The control socket's protocol, and its client: a line of JSON each way, for each connection.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::Kind;
use crate::host::RunDir;
use crate::policy::{Hint, Rule};
use crate::report::{FlowFilter, FlowList, RuleList, Status};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// For work that grows with the rules or the flows.
const LONG_ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Status,
    Reload,
    RuleAdd {
        rule: Box<Rule>,
        lifetime: Option<Lifetime>,
    },
    RuleRemove {
        name: String,
    },
    RuleList,
    Hint(HintRequest),
    Flows(FlowFilter),
    Explain(FlowFilter),
    /// The events follow the answer.
    Events,
    /// A pause that ends by itself. With no lifetime, it ends now.
    Rest {
        lifetime: Option<Lifetime>,
    },
    /// Keys of the config's `[tuning]`, on trial for a lifetime. With none, a trial ends now.
    Tune {
        #[serde(default)]
        tuning: Map<String, Value>,
        lifetime: Option<Lifetime>,
    },
    /// The connection closes once the daemon has ended.
    Stop {
        #[serde(default)]
        for_upgrade: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HintRequest {
    pub hint: Hint,
    pub job: Option<String>,
    pub lifetime: Option<Lifetime>,
    /// When it was made, in seconds since 1970. Its times count from then.
    pub at: Option<f64>,
}

impl Request {
    pub(super) fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Status | Self::RuleList | Self::Flows(_) | Self::Explain(_) | Self::Events
        )
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Answer {
    Status(Box<Status>),
    Rules(RuleList),
    Flows(FlowList),
    Done(Value),
    /// `code` is the exit code that the command would have.
    Refused {
        error: String,
        code: u8,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Lifetime(pub Duration);

impl Lifetime {
    pub fn duration(self) -> Duration {
        self.0
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = humantime::parse_duration(text)
            .ok()
            .filter(|span| !span.is_zero() && *span <= MAX_LIFETIME);
        valid
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a lifetime of up to a year, such as 90s or 2h"))
    }
}

impl std::fmt::Display for Lifetime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

crate::policy::serde_as_text!(Lifetime, "a lifetime such as \"10m\"");

pub fn ask(run_dir: &Path, request: &Request) -> Result<Value> {
    Ok(serde_json::from_str(&ask_for_text(run_dir, request)?)?)
}

/// One line of JSON.
pub fn ask_for_text(run_dir: &Path, request: &Request) -> Result<String> {
    converse(run_dir, request).map(|(answer, _)| answer)
}

pub fn status(run_dir: &Path) -> Result<Status> {
    serde_json::from_value(ask(run_dir, &Request::Status)?)
        .context("the daemon is of another version")
}

/// Whether a daemon has the socket, be it ever so stuck.
pub fn is_listening(run_dir: &Path) -> bool {
    !connect(run_dir).is_err_and(|error| is_absence(&error))
}

fn connect(run_dir: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(RunDir::open(run_dir)?.socket())
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// The answer, and the connection for what comes after it.
pub fn converse(run_dir: &Path, request: &Request) -> Result<(String, BufReader<UnixStream>)> {
    let timeout =
        if matches!(request, Request::Status) { ANSWER_TIMEOUT } else { LONG_ANSWER_TIMEOUT };
    let shown = run_dir.display();
    let exchange = || {
        let mut daemon = match request {
            // An older daemon has no socket for hints, and its other one says so.
            Request::Hint(_) => UnixStream::connect(RunDir::open(run_dir)?.hint_socket())
                .or_else(|_| connect(run_dir))?,
            _ => connect(run_dir)?,
        };
        daemon.set_read_timeout(Some(timeout))?;
        // A refusal may come before the request has been read, and says more than this would.
        let _ = daemon.write_all(format!("{}\n", json!(request)).as_bytes());
        let (mut daemon, mut answer) = (BufReader::new(daemon), String::new());
        daemon.read_line(&mut answer)?;
        if answer.ends_with('\n') {
            Ok((answer, daemon))
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    };
    let (answer, daemon) = exchange().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            Kind::Permission.error(format!("the control socket in {shown} is root's"))
        }
        _ if is_absence(&error) => {
            Kind::Unavailable.error(format!("no viplane is running with the run directory {shown}"))
        }
        _ => Kind::Unavailable.error(format!("the viplane in {shown} does not answer: {error}")),
    })?;

    #[derive(Deserialize)]
    struct Refusal {
        error: Option<String>,
        code: Option<u64>,
    }
    match serde_json::from_str(&answer).context("the daemon's answer is not JSON")? {
        Refusal { error: Some(error), code } => {
            Err(Kind::with_code(code.unwrap_or(1)).error(error))
        }
        _ => Ok((answer, daemon)),
    }
}
