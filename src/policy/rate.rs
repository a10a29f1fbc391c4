//! Rates, and the ways to write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Bits per second, counting bytes as tc does: from the Ethernet header on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Rate(u64);

impl Rate {
    pub const ZERO: Self = Self(0);
    /// The range in which a cost, in fixed point, neither overflows nor rounds to nothing.
    pub const MIN: Self = Self(8_000);
    pub const MAX: Self = Self(100_000_000_000_000);

    pub const fn from_bps(bits_per_second: u64) -> Self {
        Self(bits_per_second)
    }

    pub const fn mbit(megabits_per_second: u64) -> Self {
        Self(megabits_per_second * 1_000_000)
    }

    pub fn of(bytes: u64, span: Duration) -> Self {
        if span.is_zero() {
            return Self::ZERO;
        }
        Self((bytes as f64 * 8.0 / span.as_secs_f64()) as u64)
    }

    pub const fn bps(self) -> u64 {
        self.0
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u64)
    }

    pub fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }

    /// Zero if the other is more.
    pub fn less(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn share_of(self, whole: Self) -> f64 {
        self.0 as f64 / whole.0.max(1) as f64
    }

    pub fn bytes_in(self, span: Duration) -> u64 {
        (self.0 as f64 / 8.0 * span.as_secs_f64()) as u64
    }

    pub fn time_for(self, bytes: u64) -> Duration {
        Duration::from_nanos((bytes as f64 * 8e9 / self.max(Self::MIN).0 as f64) as u64)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, prefix) = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
            .into_iter()
            .find(|&(scale, _)| self.0 as f64 >= scale)
            .unwrap_or((1.0, ""));
        let rounded = (self.0 as f64 / scale * 100.0).round() / 100.0;
        f.pad(&format!("{rounded} {prefix}bit/s"))
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            RateSpec::Absolute(Self::ZERO) => Err("the link's rate cannot be zero".into()),
            RateSpec::Absolute(rate) => Ok(rate),
            RateSpec::Share(_) => {
                Err(format!("{text:?} is a share, but of nothing: give a rate such as 100gbit"))
            }
        }
    }
}

/// A rate as the operator gave it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RateSpec {
    Absolute(Rate),
    /// Of the link's rate, from 0 to 1.
    Share(f64),
}

impl RateSpec {
    pub fn resolve(self, link: Option<Rate>) -> Option<Rate> {
        match self {
            Self::Absolute(rate) => Some(rate),
            Self::Share(share) => link.map(|link| link.scaled(share)),
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::Absolute(Rate::ZERO) || self == Self::Share(0.0)
    }
}

impl fmt::Display for RateSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absolute(rate) => rate.fmt(f),
            Self::Share(share) => write!(f, "{}%", (share * 1e6).round() / 1e4),
        }
    }
}

impl FromStr for RateSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let unit: String = unit.split_whitespace().collect();
        let not_a_rate =
            || format!("{text:?} is not a rate: write one like 100gbit, 12.5 GB/s or 5%");
        let value: f64 = number.parse().map_err(|_| not_a_rate())?;

        if unit == "%" {
            return match value {
                ..=100.0 => Ok(Self::Share(value / 100.0)),
                _ => Err(format!("{text:?} is more than the whole link")),
            };
        }
        if unit.is_empty() {
            return match value {
                0.0 => Ok(Self::Absolute(Rate::ZERO)),
                _ => Err(format!("{text:?} has no unit: write {number}mbit or {number}gbit")),
            };
        }

        let (prefix, scale, base) = split_prefix(&unit);
        let bits = match (base.to_ascii_lowercase().as_str(), base) {
            ("bit" | "bits" | "bit/s" | "bits/s", _) => 1.0,
            ("byte/s" | "bytes/s", _) | (_, "B/s" | "B/S") => 8.0,
            // A lower-case b means bits only if the writer minded the case at all.
            (_, "b/s") if prefix.starts_with(char::is_uppercase) => 1.0,
            // tc reads "gbps" as bytes, and everyone else as bits.
            ("" | "b" | "bps" | "b/s", _) => {
                let small = prefix.to_lowercase();
                let capital = prefix.to_uppercase().replace('I', "i");
                return Err(format!(
                    "{text:?} could be bits or bytes: write {number}{small}bit or {number}{capital}B/s"
                ));
            }
            _ => return Err(not_a_rate()),
        };

        let rate = Rate((value * scale * bits).round() as u64);
        if value != 0.0 && !(Rate::MIN..=Rate::MAX).contains(&rate) {
            return Err(format!("{text:?} is not between {} and {}", Rate::MIN, Rate::MAX));
        }
        Ok(Self::Absolute(rate))
    }
}

super::deserialize_from_str!(RateSpec, "a rate such as \"40gbit\" or \"5%\"");

/// Splits "GiB/s" into "Gi", what that multiplies by, and "B/s".
fn split_prefix(unit: &str) -> (&str, f64, &str) {
    let letter = unit.chars().next().map(|c| c.to_ascii_lowercase());
    let Some(power) = letter.and_then(|letter| "kmgt".find(letter)) else {
        return ("", 1.0, unit);
    };
    let (len, step) = if unit[1..].starts_with(['i', 'I']) { (2, 1024_f64) } else { (1, 1e3) };
    (&unit[..len], step.powi(power as i32 + 1), &unit[len..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_give_the_right_rate() {
        for (text, bps) in [
            ("100gbit", 100_000_000_000),
            ("250Mbit", 250_000_000),
            ("12.5 GB/s", 100_000_000_000),
            ("800 GBIT/S", 800_000_000_000),
            ("1 Gb/s", 1_000_000_000),
            ("1MiB/s", 8 << 20),
            ("64kibit", 65_536),
            (" 1.5 T bit ", 1_500_000_000_000),
        ] {
            assert_eq!(text.parse(), Ok(Rate(bps)), "{text}");
        }
    }

    #[test]
    fn refusals_say_what_to_write() {
        for (text, hint) in [
            ("100Gbps", "write 100gbit or 100GB/s"),
            ("10mbps", "write 10mbit or 10MB/s"),
            ("10G", "write 10gbit or 10GB/s"),
            ("10 gb/s", "bits or bytes"),
            ("1000", "no unit"),
            ("fast", "not a rate"),
            ("-1gbit", "not a rate"),
            ("1,5gbit", "not a rate"),
            ("1bit", "not between"),
            ("999999tbit", "not between"),
            ("0gbit", "cannot be zero"),
            ("50%", "is a share"),
            ("101%", "more than the whole link"),
        ] {
            let error = text.parse::<Rate>().unwrap_err();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }

    #[test]
    fn a_share_needs_a_link_rate() {
        let share: RateSpec = "2.5 %".parse().unwrap();
        assert_eq!(share.resolve(Some(Rate::mbit(1000))), Some(Rate::mbit(25)));
        assert_eq!(share.resolve(None), None);
    }

    proptest! {
        #[test]
        fn printed_rates_read_back(bps in Rate::MIN.0..Rate::MAX.0) {
            let read: Rate = Rate(bps).to_string().parse().unwrap();
            prop_assert!((read.share_of(Rate(bps)) - 1.0).abs() <= 0.005);
        }

        #[test]
        fn whatever_is_accepted_is_in_range(text in "[0-9. ]{0,22}[kKmMgGtTé]?[iI]?(bit|B/s|%|\\PC{0,3})") {
            match text.parse() {
                Ok(RateSpec::Absolute(rate)) => prop_assert!(rate.0 == 0 || (Rate::MIN..=Rate::MAX).contains(&rate)),
                Ok(RateSpec::Share(share)) => prop_assert!((0.0..=1.0).contains(&share)),
                Err(error) => prop_assert!(error.starts_with('"')),
            }
        }
    }
}
