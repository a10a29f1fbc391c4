//! The event stream. Each reader has a queue of its own, and nothing waits for any of them: when a
//! queue is full, that reader's events are dropped.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TrySendError, bounded};

use super::locked;
use crate::report::{Envelope, Event, Warning, plain};

const QUEUE_LEN: usize = 8192;
/// How long a stop waits for slow readers.
const LAST_WORDS: Duration = Duration::from_secs(1);
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub struct Stamped {
    seq: u64,
    pub time: SystemTime,
    pub event: Event,
}

enum Item {
    Event(Arc<Stamped>),
    /// Dropped once all before it has been read.
    Flush(#[allow(dead_code, reason = "only its end counts")] Sender<()>),
}

#[derive(Default)]
struct Readers {
    next_seq: u64,
    queues: Vec<Sender<Item>>,
    /// Threads that still run may go on telling, but a stream ends with its stop.
    has_stopped: bool,
}

#[derive(Clone)]
pub struct Output {
    readers: Arc<Mutex<Readers>>,
    pub host: Arc<str>,
}

pub struct Subscription {
    items: Receiver<Item>,
    host: Arc<str>,
    /// The number of the next event that the reader should get.
    expected: u64,
    /// A write has failed, perhaps in the middle of a line.
    is_torn: bool,
}

impl Output {
    /// A closed pipe or a full disk behind `sink` loses events and nothing else.
    pub fn start(mut sink: impl Write + Send + 'static) -> Result<Self> {
        let output = Self {
            readers: Arc::default(),
            host: nix::unistd::gethostname()?.to_string_lossy().into(),
        };
        let (mut all, for_people) = (output.subscribe(), output.subscribe());
        super::spawn("output", move || while all.write_to(&mut sink, || false).is_err() {})?;
        super::spawn("warnings", move || {
            for stamped in for_people {
                if let Event::Warning { message, .. } = &stamped.event {
                    let _ = writeln!(io::stderr(), "viplane: warning: {}", plain(message));
                }
            }
        })?;
        Ok(output)
    }

    pub fn subscribe(&self) -> Subscription {
        let ((queue, items), mut readers) = (bounded(QUEUE_LEN), locked(&self.readers));
        readers.queues.push(queue);
        Subscription { items, host: self.host.clone(), expected: readers.next_seq, is_torn: false }
    }

    /// A dropped event still takes its number, so readers see the gap.
    pub fn emit(&self, event: Event) {
        let mut readers = locked(&self.readers);
        if readers.has_stopped {
            return;
        }
        readers.has_stopped = matches!(event, Event::Stopped { .. });
        let stamped = Arc::new(Stamped { seq: readers.next_seq, time: SystemTime::now(), event });
        readers.next_seq += 1;
        readers.queues.retain(|queue| {
            !matches!(
                queue.try_send(Item::Event(stamped.clone())),
                Err(TrySendError::Disconnected(_))
            )
        });
    }

    pub fn warn(&self, code: Warning, iface: Option<&str>, message: impl Into<String>) {
        self.emit(Event::Warning { code, iface: iface.map(Into::into), message: message.into() });
    }

    pub fn flush(&self) {
        let ((done, all_done), deadline) = (bounded(0), Instant::now() + LAST_WORDS);
        let queues = locked(&self.readers).queues.clone();
        queues
            .iter()
            .for_each(|queue| drop(queue.send_deadline(Item::Flush(done.clone()), deadline)));
        drop(done);
        let _ = all_done.recv_deadline(deadline);
    }
}

impl Iterator for Subscription {
    type Item = Arc<Stamped>;

    fn next(&mut self) -> Option<Arc<Stamped>> {
        self.items
            .iter()
            .find_map(|item| if let Item::Event(stamped) = item { Some(stamped) } else { None })
    }
}

impl Subscription {
    /// Until a write fails, the daemon ends, or in a silence the reader `has_gone`. It can go on
    /// after a failure, and then tells of the gap.
    pub fn write_to(
        &mut self,
        sink: &mut impl Write,
        has_gone: impl Fn() -> bool,
    ) -> io::Result<()> {
        loop {
            match self.items.recv_timeout(IDLE_CHECK) {
                Ok(Item::Event(stamped)) => self.write(sink, &stamped)?,
                Ok(Item::Flush(_)) => {}
                Err(RecvTimeoutError::Timeout) if !has_gone() => {}
                Err(_) => return Ok(()),
            }
        }
    }

    fn write(
        &mut self,
        sink: &mut impl Write,
        &Stamped { seq, time, ref event }: &Stamped,
    ) -> io::Result<()> {
        let mut lines = if self.is_torn { vec![b'\n'] } else { Vec::new() };
        let mut add = |seq, event: &Event| {
            let time = humantime::format_rfc3339_micros(time).to_string();
            serde_json::to_writer(
                &mut lines,
                &Envelope { v: 1, event, time, host: &self.host, seq },
            )?;
            lines.write_all(b"\n")
        };
        if seq > self.expected {
            let message = format!(
                "{} events were dropped: the reader is slow, or its disk is full",
                seq - self.expected
            );
            add(seq - 1, &Event::Warning { code: Warning::EventsDropped, iface: None, message })?;
        }
        add(seq, event)?;

        let mut rest = &lines[..];
        while !rest.is_empty() {
            match sink.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => (self.is_torn, rest) = (rest[count - 1] != b'\n', &rest[count..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.expected = seq + 1;
        Ok(())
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
        while !locked(&output.readers).queues[0].is_empty() {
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
