//! What a sender can put on its packets: a mark and a DSCP.

use std::fmt;
use std::str::FromStr;

fn number(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}

/// Matches a mark whose bits under `mask` are `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub value: u32,
    pub mask: u32,
}

impl Mark {
    pub const ANY: Self = Self { value: 0, mask: 0 };
}

impl FromStr for Mark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (value, mask) = text.split_once('/').unwrap_or((text, "0xffffffff"));
        let (value, mask) = number(value).zip(number(mask)).ok_or_else(|| {
            format!(
                "{text:?} is not a mark: use a 32-bit number, or one with a mask like \"0x10/0xf0\""
            )
        })?;
        if value & !mask != 0 {
            return Err(format!("the mark {value:#x} has bits outside its mask {mask:#x}"));
        }
        Ok(Self { value, mask })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { value, mask: u32::MAX } => write!(f, "{value:#x}"),
            Self { value, mask } => write!(f, "{value:#x}/{mask:#x}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dscp(pub u8);

impl FromStr for Dscp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = match *text.to_ascii_lowercase().as_bytes() {
            [b'c', b's', class @ b'0'..=b'7'] => Some((class - b'0') * 8),
            [b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
                Some((class - b'0') * 8 + (drop - b'0') * 2)
            }
            [b'e', b'f'] => Some(46),
            [b'l', b'e'] => Some(1),
            _ => number(text).filter(|&value| value < 64).map(|value| value as u8),
        };
        value.map(Self).ok_or_else(|| {
            format!("{text:?} is not a DSCP: use 0 to 63 (a quarter of the TOS byte), or a name like af31")
        })
    }
}

impl fmt::Display for Dscp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

super::serde_as_text!(Mark, "a mark, such as 16 or \"0x10/0xf0\"");
super::serde_as_text!(Dscp, "a DSCP: 0 to 63, or a name like af31");
