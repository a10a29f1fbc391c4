//! The control socket: one JSON request and one JSON answer for each connection.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::Kind;
use crate::host::RunDir;

const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Status,
}

pub(super) fn bind(run_dir: &RunDir) -> Result<UnixListener> {
    // We hold the folder's lock, so a socket that is there is a dead run's.
    let path = run_dir.socket();
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).context("cannot create the control socket")?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(super) fn serve(listener: &UnixListener, answer: impl Fn(Request) -> Result<Value>) {
    for client in listener.incoming() {
        match client {
            // A client that hangs up has only itself to tell.
            Ok(client) => drop(converse(&client, &answer)),
            Err(_) => std::thread::sleep(REQUEST_TIMEOUT),
        }
    }
}

fn converse(mut client: &UnixStream, answer: impl Fn(Request) -> Result<Value>) -> io::Result<()> {
    client.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    client.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    let mut line = Vec::new();
    BufReader::new(client.take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line)?;

    let reply = serde_json::from_slice(&line).context("bad request").and_then(answer);
    let reply = reply.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    client.write_all(format!("{reply}\n").as_bytes())
}

/// The client's side.
pub fn ask(run_dir: &Path, request: &Request) -> Result<Value> {
    let shown = run_dir.display();
    let exchange = || {
        let mut daemon = UnixStream::connect(RunDir::open(run_dir)?.socket())?;
        daemon.set_read_timeout(Some(ANSWER_TIMEOUT))?;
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

    let reply: Value = serde_json::from_str(&text).context("the daemon's answer is not JSON")?;
    if let Some(error) = reply["error"].as_str() {
        bail!("the daemon answered: {error}");
    }
    Ok(reply)
}
