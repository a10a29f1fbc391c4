//! Serves `GET /metrics`, and nothing else of HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::connections::{Door, Limits, Timed, accepted};
use super::service::Service;
use crate::policy::{Config, MetricsAddress};
use crate::report::metrics;

const MAX_HEAD_BYTES: u64 = 16 * 1024;
const TIME_ALLOWED: Duration = Duration::from_secs(5);
const LIMITS: Limits = Limits { per_second: 50, at_once: 8, all_at_once: 32 };

pub fn bind(config: &Config) -> Result<Option<TcpListener>> {
    let bind = |MetricsAddress(address)| {
        TcpListener::bind(address).with_context(|| format!("cannot serve metrics on {address}"))
    };
    config.metrics.map(bind).transpose()
}

pub fn serve(listener: &TcpListener, service: &Arc<Service>) {
    let mut door = Door::new(LIMITS);
    for client in accepted(listener.incoming()) {
        if let Some(seat) = client.peer_addr().ok().and_then(|peer| door.admit(peer.ip()).ok()) {
            let service = service.clone();
            let _ = super::spawn("scrape", move || drop((answer(&client, &service), seat)));
        }
    }
}

fn answer(client: &TcpStream, service: &Service) -> Result<()> {
    let mut head = BufReader::new(Timed::new(client, TIME_ALLOWED).take(MAX_HEAD_BYTES)).lines();
    let request = head.next().context("no request came")??;
    while !head.next().context("the request is too long")??.is_empty() {}

    let (status, kind, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => {
            ("200 OK", metrics::CONTENT_TYPE, metrics::render(service.status())?)
        }
        _ => ("404 Not Found", "text/plain", "There is only GET /metrics\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    Ok(Timed::new(client, TIME_ALLOWED).write_all(format!("{head}\r\n\r\n{body}").as_bytes())?)
}
