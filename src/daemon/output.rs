//! The event stream. Nothing waits for its reader: when the queue is full, events are dropped.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

use crate::report::{Envelope, Event, Warning};

const QUEUE_LEN: usize = 8192;
/// How long a stop waits for a slow reader.
const LAST_WORDS: Duration = Duration::from_secs(1);

enum Item {
    Event { seq: u64, time: SystemTime, event: Event },
    Flushed(Sender<()>),
}

#[derive(Clone)]
pub struct Output {
    queue: Sender<Item>,
    /// Held while sending, so that the stream is in order.
    next_seq: Arc<Mutex<u64>>,
}

impl Output {
    pub fn start(sink: impl Write + Send + 'static) -> Result<Self> {
        let (queue, items) = bounded(QUEUE_LEN);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        super::spawn("output", move || write_events(&items, &host, sink))?;
        Ok(Self { queue, next_seq: Arc::default() })
    }

    /// A dropped event still takes its number, so readers see the gap.
    pub fn emit(&self, event: Event) {
        let mut seq = self.next_seq.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = self.queue.try_send(Item::Event { seq: *seq, time: SystemTime::now(), event });
        *seq += 1;
    }

    pub fn warn(&self, code: Warning, iface: Option<&str>, message: impl Into<String>) {
        self.emit(Event::Warning { code, iface: iface.map(Into::into), message: message.into() });
    }

    pub fn flush(&self) {
        let (done, wait) = bounded(1);
        if self.queue.send_timeout(Item::Flushed(done), LAST_WORDS).is_ok() {
            let _ = wait.recv_timeout(LAST_WORDS);
        }
    }
}

/// A closed pipe or a full disk loses events and nothing else, so write errors are ignored.
fn write_events(items: &Receiver<Item>, host: &str, mut sink: impl Write) {
    let mut write = |seq, time, event: &Event| {
        let time = humantime::format_rfc3339_micros(time).to_string();
        if let Ok(mut line) = serde_json::to_vec(&Envelope { v: 1, event, time, host, seq }) {
            line.push(b'\n');
            let _ = sink.write_all(&line).and_then(|()| sink.flush());
        }
        if let Event::Warning { message, .. } = event {
            let _ = writeln!(std::io::stderr(), "viplane: warning: {message}");
        }
    };

    let (mut expected, mut stopped) = (0, false);
    for item in items {
        match item {
            Item::Flushed(done) => drop(done.send(())),
            Item::Event { .. } if stopped => {}
            Item::Event { seq, time, event } => {
                if seq > expected {
                    let message =
                        format!("{} events were dropped: the reader is slow", seq - expected);
                    let code = Warning::EventsDropped;
                    write(seq - 1, time, &Event::Warning { code, iface: None, message });
                }
                write(seq, time, &event);
                // Threads that still run may go on telling, but a stream ends with its stop.
                stopped = matches!(event, Event::Stopped { .. });
                expected = seq + 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_costs_events_and_is_told_how_many() {
        let (reader, writer) = std::io::pipe().unwrap();
        let output = Output::start(writer).unwrap();
        let sent = 4 * QUEUE_LEN;
        (0..sent).for_each(|rules| output.emit(Event::Reloaded { rules }));

        let reading = std::thread::spawn(|| {
            let lines = BufReader::new(reader).lines();
            lines
                .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
                .collect::<Vec<serde_json::Value>>()
        });
        while !output.queue.is_empty() {
            std::thread::yield_now();
        }
        output.emit(Event::Reloaded { rules: sent });
        drop(output);

        let events = reading.join().unwrap();
        let dropped = |event: &serde_json::Value| {
            event["message"]
                .as_str()
                .map(|text| text.split(' ').next().unwrap().parse::<usize>().unwrap())
        };
        assert!(events.iter().filter_map(dropped).sum::<usize>() > QUEUE_LEN);
        assert_eq!(events.iter().map(|event| dropped(event).unwrap_or(1)).sum::<usize>(), sent + 1);
        assert!(events.is_sorted_by_key(|event| event["seq"].as_u64()));
    }
}
