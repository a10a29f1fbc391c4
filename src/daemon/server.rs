//! The daemon's side of its sockets: who may ask what, and how much. Jobs have a socket of their
//! own, which takes only hints, so that the control socket can stay root's.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::connections::{Door, Limits, Timed, accepted, has_hung_up};
use super::service::Service;
use super::socket::{Answer, Request};
use crate::failure::Kind;
use crate::host::Caller;
use crate::policy::{Access, Group};

const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const TIME_TO_ASK: Duration = Duration::from_secs(1);
const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const FOR_ROOT: Limits = Limits { per_second: 1000, at_once: 64, all_at_once: 64 };
const FOR_USERS: Limits = Limits { per_second: 20, at_once: 8, all_at_once: 32 };
/// Each rank of a job may give a few hints in each step.
const FOR_JOBS: Limits = Limits { per_second: 500, at_once: 16, all_at_once: 64 };

pub fn bind(service: &Service) -> Result<UnixListener> {
    let listener = listen_at(&service.socket).context("cannot create the control socket")?;
    set_mode(service).map(|()| listener)
}

pub fn bind_for_hints(path: &Path) -> Result<UnixListener> {
    let listener = listen_at(path).context("cannot create the socket for hints")?;
    fs::set_permissions(path, Permissions::from_mode(0o666))
        .context("cannot set the socket's mode")?;
    Ok(listener)
}

fn listen_at(path: &Path) -> std::io::Result<UnixListener> {
    // We hold the folder's lock, so a socket that is there is a dead run's.
    let _ = fs::remove_file(path);
    UnixListener::bind(path)
}

/// A mode can name only one group, so with any, all may connect and their credentials decide.
pub fn set_mode(service: &Service) -> Result<()> {
    let Access { read, change, .. } = service.rulebook.now().config.access;
    let mode = if read.or(change).is_none() { 0o600 } else { 0o666 };
    fs::set_permissions(&service.socket, Permissions::from_mode(mode))
        .context("cannot set the socket's mode")
}

pub fn serve(listener: &UnixListener, service: &Arc<Service>) {
    let may_connect = |caller: &Caller| authorise(caller, service, true);
    serve_with(listener, service, FOR_USERS, may_connect, converse);
}

pub fn serve_hints(listener: &UnixListener, service: &Arc<Service>) {
    serve_with(
        listener,
        service,
        FOR_JOBS,
        |_| Ok(()),
        |client, caller, service| {
            let answer = read_request(&client).and_then(|request| match request {
                Request::Hint(_) => service.answer(request, caller),
                _ => Err(Kind::Usage.error("this socket takes only hints: use control.sock")),
            });
            reply(&client, answer)
        },
    );
}

fn serve_with(
    listener: &UnixListener,
    service: &Arc<Service>,
    for_users: Limits,
    may_connect: impl Fn(&Caller) -> Result<()>,
    converse: fn(UnixStream, &Caller, &Service) -> Result<()>,
) {
    let (mut for_root, mut for_users) = (Door::new(FOR_ROOT), Door::new(for_users));
    for client in accepted(listener.incoming()) {
        let Ok(caller) = Caller::of(&client) else { continue };
        let door = if caller.is_privileged() { &mut for_root } else { &mut for_users };
        let admit = |()| door.admit(caller.uid).map_err(|problem| Kind::Unavailable.error(problem));
        // A client that hangs up has only itself to tell.
        let _ = match may_connect(&caller).and_then(admit) {
            Err(refusal) => reply(&client, Err(refusal)),
            Ok(seat) => {
                let service = service.clone();
                super::spawn("request", move || drop((converse(client, &caller, &service), seat)))
            }
        };
    }
}

fn authorise(caller: &Caller, service: &Service, only_reads: bool) -> Result<()> {
    let Access { read, change, .. } = service.rulebook.now().config.access;
    let is_in = |group: Option<Group>| group.is_some_and(|Group(id)| caller.groups.contains(&id));
    if caller.is_privileged() || is_in(change) || (only_reads && is_in(read)) {
        return Ok(());
    }
    let key = if only_reads { "read" } else { "change" };
    Err(Kind::Permission
        .error(format!("this is for root, and for the group that [access] {key} names")))
}

fn read_request(client: &UnixStream) -> Result<Request> {
    let (mut line, timed) = (Vec::new(), Timed::new(client, TIME_TO_ASK));
    let bad =
        |problem: &dyn std::fmt::Display| Kind::Usage.error(format!("bad request: {problem}"));
    BufReader::new(timed.take(MAX_REQUEST_BYTES))
        .read_until(b'\n', &mut line)
        .map_err(|_| bad(&"it must come within a second"))?;
    serde_json::from_slice(&line).map_err(|error| match line.len() as u64 {
        MAX_REQUEST_BYTES => bad(&"it may be at most 64 KiB"),
        _ => bad(&error),
    })
}

fn converse(client: UnixStream, caller: &Caller, service: &Service) -> Result<()> {
    // Each hint says for itself who may give it.
    let allowed = |request: Request| match request {
        Request::Hint(_) => Ok(request),
        _ => authorise(caller, service, request.only_reads()).map(|()| request),
    };
    match read_request(&client).and_then(allowed) {
        Ok(request @ Request::Events) => {
            let mut events = service.output.subscribe();
            reply(&client, service.answer(request, caller))?;
            Ok(events.write_to(&mut &client, || has_hung_up(&client))?)
        }
        Ok(request @ Request::Stop { for_upgrade }) => {
            let replied = reply(&client, service.answer(request, caller));
            // It closes with the process, which tells the client that the stop is complete.
            std::mem::forget(client);
            service.stop(for_upgrade).and(replied)
        }
        request => reply(&client, request.and_then(|request| service.answer(request, caller))),
    }
}

fn reply(client: &UnixStream, answer: Result<Answer>) -> Result<()> {
    let refused =
        |error| Answer::Refused { code: Kind::of(&error) as u8, error: format!("{error:#}") };
    let mut client = BufWriter::new(Timed::new(client, TIME_TO_LISTEN));
    serde_json::to_writer(&mut client, &answer.unwrap_or_else(refused))?;
    Ok(client.write_all(b"\n").and_then(|()| client.flush())?)
}
