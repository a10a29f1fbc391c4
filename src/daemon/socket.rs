//! The control socket: one JSON request and one JSON answer for each connection.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::Kind;
use crate::host::RunDir;
use crate::policy::Rule;
use crate::report::{FlowFilter, FlowList, RuleList, Status};

const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// For work that grows with the rules or the flows.
const LONG_ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Status,
    Reload,
    RuleAdd { rule: Box<Rule>, lifetime: Option<Lifetime> },
    RuleRemove { name: String },
    RuleList,
    Flows(FlowFilter),
    Explain(FlowFilter),
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Answer {
    Status(Status),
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
pub struct Lifetime(Duration);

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

pub(super) fn bind(run_dir: &RunDir) -> Result<UnixListener> {
    // We hold the folder's lock, so a socket that is there is a dead run's.
    let path = run_dir.socket();
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).context("cannot create the control socket")?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(super) fn serve(listener: &UnixListener, answer: impl Fn(Request) -> Result<Answer>) {
    for client in listener.incoming() {
        match client {
            // A client that hangs up has only itself to tell.
            Ok(client) => drop(converse(&client, &answer)),
            Err(_) => std::thread::sleep(REQUEST_TIMEOUT),
        }
    }
}

fn converse(client: &UnixStream, answer: impl Fn(Request) -> Result<Answer>) -> io::Result<()> {
    client.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    client.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    let mut line = Vec::new();
    BufReader::new(client.take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line)?;

    let request = serde_json::from_slice(&line).map_err(|error| match line.len() as u64 {
        MAX_REQUEST_BYTES => Kind::Usage.error("bad request: it may be at most 64 KiB"),
        _ => Kind::Usage.error(format!("bad request: {error}")),
    });
    let refused =
        |error| Answer::Refused { code: Kind::of(&error) as u8, error: format!("{error:#}") };
    let mut client = BufWriter::new(client);
    serde_json::to_writer(&mut client, &request.and_then(answer).unwrap_or_else(refused))?;
    client.write_all(b"\n").and_then(|()| client.flush())
}

/// The client's side.
pub fn ask(run_dir: &Path, request: &Request) -> Result<Value> {
    Ok(serde_json::from_str(&ask_for_text(run_dir, request)?)?)
}

/// One line of JSON.
pub fn ask_for_text(run_dir: &Path, request: &Request) -> Result<String> {
    let timeout =
        if matches!(request, Request::Status) { ANSWER_TIMEOUT } else { LONG_ANSWER_TIMEOUT };
    let shown = run_dir.display();
    let exchange = || {
        let mut daemon = UnixStream::connect(RunDir::open(run_dir)?.socket())?;
        daemon.set_read_timeout(Some(timeout))?;
        daemon.write_all(format!("{}\n", json!(request)).as_bytes())?;
        io::read_to_string(daemon)
    };
    let text = exchange().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            Kind::Permission.error(format!("the control socket in {shown} is root's"))
        }
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            Kind::Unavailable.error(format!("no viplane is running with the run directory {shown}"))
        }
        _ => Kind::Unavailable.error(format!("the viplane in {shown} does not answer: {error}")),
    })?;

    #[derive(Deserialize)]
    struct Refusal {
        error: Option<String>,
        code: Option<u64>,
    }
    match serde_json::from_str(&text).context("the daemon's answer is not JSON")? {
        Refusal { error: Some(error), code } => {
            Err(Kind::with_code(code.unwrap_or(1)).error(error))
        }
        _ => Ok(text),
    }
}
