//! One event, as the PyTorch profiler has written them since version 1.8.

use std::borrow::Cow;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result};
use serde::de::Visitor;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Keeps the sum of a time and a duration within a u64.
const MAX_NS: i128 = 1 << 62;

#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(borrow, default)]
    ph: Text<'a>,
    #[serde(borrow, default)]
    cat: Text<'a>,
    #[serde(borrow, default)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub pid: Option<Scalar<'a>>,
    #[serde(borrow)]
    pub tid: Option<Scalar<'a>>,
    #[serde(borrow)]
    ts: Option<Scalar<'a>>,
    #[serde(borrow)]
    dur: Option<Scalar<'a>>,
    #[serde(borrow)]
    pub args: Option<Args<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(expecting = "an object")]
pub struct Args<'a> {
    #[serde(borrow)]
    pub correlation: Option<Scalar<'a>>,
    #[serde(borrow)]
    pub device: Option<Scalar<'a>>,
    #[serde(borrow)]
    pub stream: Option<Scalar<'a>>,
    #[serde(borrow)]
    pub wait_on_stream: Option<Scalar<'a>>,
}

/// Of two host events with the same times, the one that is earlier here encloses the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Category {
    Annotation,
    Python,
    Operator,
    /// Of CUDA or HIP.
    Call,
    Kernel,
    Copy,
    Fill,
    /// Says which stream or device a call waited for. It is not work.
    SyncScope,
}

impl Event<'_> {
    pub fn has_phase(&self) -> bool {
        !self.ph.0.is_empty()
    }

    /// None for an event that has no bearing on the graphs.
    pub fn category(&self) -> Option<Category> {
        if self.ph.0 != "X" {
            return None;
        }
        Some(match &*self.cat.0 {
            "user_annotation" => Category::Annotation,
            "python_function" => Category::Python,
            "cpu_op" | "Operator" | "operator" => Category::Operator,
            "cuda_runtime" | "cuda_driver" | "Runtime" | "runtime" => Category::Call,
            "kernel" | "Kernel" => Category::Kernel,
            "gpu_memcpy" | "Memcpy" | "memcpy" => Category::Copy,
            "gpu_memset" | "Memset" | "memset" => Category::Fill,
            "cuda_sync" => Category::SyncScope,
            _ => return None,
        })
    }

    /// Its start and end in nanoseconds. None if a time is negative, as those of an event that
    /// the profiler failed to time are.
    pub fn times(&self) -> Result<Option<(u64, u64)>> {
        let read = |field: &str, value: Option<Scalar<'_>>| -> Result<Option<u64>> {
            let value = value.with_context(|| format!("it has no {field}"))?;
            let ns = nanoseconds(value.text()).filter(|&ns| ns < MAX_NS).with_context(|| {
                format!("its {field} is {value}, which is not a time in microseconds")
            })?;
            Ok(ns.try_into().ok())
        };
        let times = read("ts", self.ts)?.zip(read("dur", self.dur)?);
        Ok(times.map(|(start, length)| (start, start + length)))
    }
}

/// Exact for decimals: an f64 holds the microseconds since 1970 only to a quarter of one.
fn nanoseconds(micros: &str) -> Option<i128> {
    let (whole, fraction) = micros.split_once('.').unwrap_or((micros, ""));
    match whole.parse::<u64>() {
        Ok(whole) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            let digits = fraction.bytes().chain([b'0'; 3]).take(3);
            Some(digits.fold(whole.into(), |ns: i128, digit| ns * 10 + i128::from(digit - b'0')))
        }
        _ => micros.parse().ok().filter(|x: &f64| x.is_finite()).map(|x| (x * 1e3).round() as i128),
    }
}

/// A number, which some versions put in quotes. Only events that matter have theirs checked.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub struct Scalar<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> Scalar<'a> {
    fn text(self) -> &'a str {
        self.0.get().trim_matches('"')
    }

    /// A trace that has been through pandas has `7.0` for 7.
    fn whole(self) -> &'a str {
        self.text().strip_suffix(".0").unwrap_or(self.text())
    }

    pub fn number(self, field: &str) -> Result<u64> {
        let signed = |_| self.whole().parse().map(i64::cast_unsigned);
        let number = self.whole().parse().or_else(signed).ok();
        number.with_context(|| format!("its {field} is {self}, which is not a whole number"))
    }

    /// For what is only compared. A thread or a stream can have a name, such as `stream 7`.
    pub fn identity(self) -> u64 {
        self.whole().parse().unwrap_or_else(|_| {
            let mut hasher = DefaultHasher::new();
            self.text().hash(&mut hasher);
            hasher.finish()
        })
    }
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.60}", crate::report::plain(self.0.get()))
    }
}

/// A string read as bytes, because PyTorch writes names with control characters and broken UTF-8.
#[derive(Default)]
pub struct Text<'a>(pub Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;

        impl<'de> Visitor<'de> for Lossy {
            type Value = Cow<'de, str>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(String::from_utf8_lossy(bytes))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(String::from_utf8_lossy(bytes).into_owned().into())
            }
        }

        deserializer.deserialize_bytes(Lossy).map(Self)
    }
}
