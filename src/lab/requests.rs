//! A small flow, such as a health check: one short request at a time, each timed to its reply.

use std::io::{Read, Write};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::Host;

const MESSAGE_BYTES: usize = 100;
const PAUSE: Duration = Duration::from_millis(7);

pub struct Requests {
    stop: Sender<()>,
    client: JoinHandle<Result<Vec<Duration>>>,
}

impl Requests {
    pub fn start(from: &Host, to: &Host) -> Result<Self> {
        let [mut client, mut server] = from.connect(to, 0)?;
        thread::spawn(move || {
            let mut message = [0; MESSAGE_BYTES];
            while server.read_exact(&mut message).and_then(|()| server.write_all(&message)).is_ok()
            {
            }
        });

        let (stop, stopped) = bounded(0);
        let client = thread::spawn(move || {
            let (mut message, mut times) = ([1; MESSAGE_BYTES], Vec::new());
            // On a fixed beat. Pausing after each reply would sample slow spells too rarely.
            let mut due = Instant::now();
            while stopped.recv_deadline(due) == Err(RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                client.write_all(&message)?;
                client.read_exact(&mut message)?;
                times.push(sent.elapsed());
                due = (due + PAUSE).max(Instant::now());
            }
            Ok(times)
        });
        Ok(Self { stop, client })
    }

    pub fn finish(self) -> Result<Vec<Duration>> {
        drop(self.stop);
        self.client.join().map_err(|_| anyhow!("the client panicked"))?
    }
}
