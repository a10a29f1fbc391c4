//! Walks a file in Chrome's trace format, JSON or gzip, and holds one event at a time.
//!
//! serde_json parses each value from a window on the file. That is several times faster than its
//! own streaming, and no value can take more memory than the window's limit.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::event::Event;

const READ_BYTES: usize = 1 << 20;
const MAX_VALUE_MIB: usize = 16;
/// Not JSON, but PyTorch writes such words for a ratio that it cannot work out, and so does Python.
const NON_NUMBERS: [&str; 8] =
    ["inf", "-inf", "nan", "-nan", "N/A", "NaN", "Infinity", "-Infinity"];
/// In one value, which is parsed anew after each.
const MAX_NON_NUMBERS: usize = 64;

/// Returns the nanoseconds that the events' times count from.
pub fn walk(input: impl Read, mut each: impl FnMut(&Event<'_>) -> Result<()>) -> Result<u64> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    if !input.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Window::new(&mut input).document(&mut each);
    }
    let mut unpacked = Gzip { decoder: MultiGzDecoder::new(input), given: 0 };
    Window::new(&mut unpacked).document(&mut each).map_err(|error| {
        // Damaged gzip can unpack to nonsense well before its checksum tells.
        let rest = (!error.is::<io::Error>()).then(|| io::copy(&mut unpacked, &mut io::sink()));
        rest.and_then(Result::err).map_or(error, Into::into)
    })
}

struct Gzip<R> {
    decoder: MultiGzDecoder<R>,
    given: u64,
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| {
            let fault = match error.kind() {
                _ if error.raw_os_error().is_some() => return error,
                io::ErrorKind::UnexpectedEof => "truncated".into(),
                _ => format!("damaged ({error})"),
            };
            io::Error::other(format!(
                "its gzip data is {fault} after {} unpacked bytes",
                self.given
            ))
        })?;
        self.given += count as u64;
        Ok(count)
    }
}

type Visit<'a> = dyn FnMut(&Event<'_>) -> Result<()> + 'a;

struct Window<'a> {
    input: &'a mut dyn Read,
    bytes: Vec<u8>,
    at: usize,
    ended: bool,
    /// What came before `bytes`.
    bytes_before: u64,
    lines_before: u64,
}

impl<'a> Window<'a> {
    fn new(input: &'a mut dyn Read) -> Self {
        Self { input, bytes: Vec::new(), at: 0, ended: false, bytes_before: 0, lines_before: 0 }
    }

    fn document(mut self, each: &mut Visit<'_>) -> Result<u64> {
        self.refill()?;
        if self.bytes.starts_with("\u{feff}".as_bytes()) {
            self.at = 3;
        }
        let base_ns = match self.peek()? {
            None => bail!("it is empty"),
            Some(b'[') => self.events(each).map(|()| 0)?,
            Some(b'{') => self.object(each)?,
            Some(_) => {
                let start = &self.bytes[self.at..self.bytes.len().min(self.at + 16)];
                let start = start.escape_ascii();
                bail!("it is not a trace, which is JSON in UTF-8 or gzip: it starts with `{start}`")
            }
        };
        match self.peek()? {
            None => Ok(base_ns),
            Some(_) => bail!("{}: more follows the end of the trace", self.place(0)),
        }
    }

    fn object(&mut self, each: &mut Visit<'_>) -> Result<u64> {
        let (mut base_ns, mut found) = (0, false);
        self.list(b'}', |window| {
            let key: String = window.value()?;
            window.punctuation(b":")?;
            match key.as_str() {
                "traceEvents" => {
                    found = true;
                    window.events(each)
                }
                "baseTimeNanoseconds" => window.value().map(|value| base_ns = value),
                _ => window.value().map(|IgnoredAny| ()),
            }
        })?;
        if found {
            Ok(base_ns)
        } else {
            bail!("it is JSON, but not a trace: it has no traceEvents")
        }
    }

    fn events(&mut self, each: &mut Visit<'_>) -> Result<()> {
        self.expect(b"[", "traceEvents must be an array")?;
        self.list(b']', |window| {
            window.expect(b"{", "an event must be an object")?;
            let (length, outcome) = window.parse(|text| {
                let (length, event) = first_value::<Event<'_>>(text)?;
                Ok((length, each(&event)))
            })?;
            outcome.map_err(|error| error.context(format!("the event at {}", window.place(0))))?;
            window.at += length;
            Ok(())
        })
    }

    /// Starts at the opening bracket.
    fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.at += 1;
        if self.peek()? == Some(close) {
            self.at += 1;
            return Ok(());
        }
        loop {
            item(self)?;
            if self.punctuation(&[b',', close])? == close {
                return Ok(());
            }
        }
    }

    fn punctuation(&mut self, allowed: &[u8]) -> Result<u8> {
        let complaint = match allowed {
            b":" => "bad JSON: expected `:`",
            b",]" => "bad JSON: expected `,` or `]`",
            _ => "bad JSON: expected `,` or `}`",
        };
        self.expect(allowed, complaint).inspect(|_| self.at += 1)
    }

    fn expect(&mut self, allowed: &[u8], complaint: &str) -> Result<u8> {
        match self.peek()? {
            Some(byte) if allowed.contains(&byte) => Ok(byte),
            Some(_) => bail!("{}: {complaint}", self.place(0)),
            None => Err(self.truncated()),
        }
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.peek()?;
        let (length, value) = self.parse(|text| first_value(text))?;
        self.at += length;
        Ok(value)
    }

    /// Calls `parser` on more and more text, until a whole value is in it.
    fn parse<T>(&mut self, mut parser: impl FnMut(&[u8]) -> serde_json::Result<T>) -> Result<T> {
        let mut mended = 0;
        loop {
            // Half a number or word would pass for a whole one, or for bad JSON.
            let text = &self.bytes[self.at..];
            let unfinished = text.iter().rev().take_while(|&&byte| is_in_word(byte)).count();
            match parser(&text[..text.len() - unfinished]) {
                Ok(value) => return Ok(value),
                Err(error) if !error.is_eof() => {
                    mended += 1;
                    if mended > MAX_NON_NUMBERS || !self.mend(&error) {
                        return Err(self.explain(&error));
                    }
                }
                Err(_) if self.ended => return Err(self.truncated()),
                Err(_) if self.bytes.len() - self.at >= MAX_VALUE_MIB << 20 => {
                    bail!("{}: a value is longer than {MAX_VALUE_MIB} MiB", self.place(0))
                }
                Err(_) => self.refill()?,
            }
        }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.bytes[self.at..].trim_ascii_start();
            self.at = self.bytes.len() - rest.len();
            if !rest.is_empty() || self.ended {
                return Ok(rest.first().copied());
            }
            self.refill()?;
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        self.lines_before += newlines(&self.bytes[..self.at]);
        self.bytes_before += self.at as u64;
        self.bytes.drain(..std::mem::take(&mut self.at));
        let count = Read::take(&mut self.input, READ_BYTES as u64).read_to_end(&mut self.bytes)?;
        self.ended = count < READ_BYTES;
        Ok(())
    }

    fn place(&self, ahead: usize) -> String {
        let at = self.bytes.len().min(self.at + ahead);
        let line = self.lines_before + newlines(&self.bytes[..at]) + 1;
        format!("line {line}, byte {}", self.bytes_before + at as u64)
    }

    fn truncated(&self) -> anyhow::Error {
        let end = self.place(self.bytes.len());
        anyhow!("it is truncated: the JSON breaks off at {end}")
    }

    /// How far ahead it lies. serde_json counts lines from the start of the value.
    fn locate(&self, error: &serde_json::Error) -> usize {
        let lines = self.bytes[self.at..].split_inclusive(|&byte| byte == b'\n');
        let line_start: usize = lines.take(error.line().saturating_sub(1)).map(<[u8]>::len).sum();
        line_start + error.column().saturating_sub(1)
    }

    /// If one of [`NON_NUMBERS`] caused the error, puts a string of its length in its place. That
    /// is still refused where a number is needed.
    fn mend(&mut self, error: &serde_json::Error) -> bool {
        let ahead = self.locate(error);
        let text = &mut self.bytes[self.at..];
        let before = text.iter().take(ahead).rposition(|&byte| !is_in_word(byte));
        let text = &mut text[before.map_or(0, |at| at + 1)..];
        let length = text.iter().take_while(|&&byte| is_in_word(byte)).count();
        let is_known = NON_NUMBERS.iter().any(|word| word.as_bytes() == &text[..length]);
        if is_known {
            text[..length].copy_from_slice(format!("{:length$}", "\"?\"").as_bytes());
        }
        is_known
    }

    fn explain(&self, error: &serde_json::Error) -> anyhow::Error {
        let place = self.place(self.locate(error));
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        let kind = if error.is_syntax() { "bad JSON: " } else { "" };
        anyhow!("{place}: {kind}{cause:.200}")
    }
}

/// With its length in bytes.
fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<(usize, T)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    // Where there is no value, from_slice makes the error that says so.
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(text))?;
    Ok((values.byte_offset(), value))
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".+-/".contains(&byte)
}

fn newlines(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}
