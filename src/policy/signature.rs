//! A `[[signature]]` table: how a stack is told by its first bytes, its server's name or its port.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::list::{OneOrMore, one_or_more};
use super::{Lane, Protocol};

pub const OPENING_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 253;
pub const ANY_BYTE: RangeInclusive<u8> = 0..=u8::MAX;

/// The values that each byte may have.
pub type Pattern = Vec<RangeInclusive<u8>>;

/// Any one of its patterns, names and ports is enough.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub name: String,
    pub lane: Lane,
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<Hex>")]
    hex: Vec<Hex>,
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<String>")]
    text: Vec<String>,
    #[serde(default)]
    offset: usize,
    /// Of the patterns. Names and ports are TCP's.
    #[serde(default = "tcp")]
    pub protocol: Protocol,
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<ServerName>")]
    pub server_name: Vec<ServerName>,
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<NonZeroU16>")]
    pub port: Vec<NonZeroU16>,
}

fn tcp() -> Protocol {
    Protocol::TCP
}

impl Signature {
    pub fn is_empty(&self) -> bool {
        self.hex.len() + self.text.len() + self.server_name.len() + self.port.len() == 0
    }

    /// Each from the start of the stream.
    pub fn patterns(&self) -> Result<Vec<Pattern>, String> {
        let has_tcp_keys = !(self.server_name.is_empty() && self.port.is_empty());
        if self.protocol != Protocol::TCP && (self.protocol != Protocol::UDP || has_tcp_keys) {
            return Err("a signature is for tcp, or with only hex and text also for udp".into());
        }
        let exactly = |text: &String| text.bytes().map(|byte| byte..=byte).collect();
        let all = self.hex.iter().map(|hex| hex.0.clone()).chain(self.text.iter().map(exactly));
        all.map(|pattern: Pattern| {
            if self.offset.saturating_add(pattern.len()) > OPENING_BYTES {
                return Err(format!("a pattern must end within the first {OPENING_BYTES} bytes"));
            }
            if pattern.iter().all(|values| *values == ANY_BYTE) {
                return Err("a pattern must fix at least one byte".into());
            }
            Ok([vec![ANY_BYTE; self.offset], pattern].concat())
        })
        .collect()
    }
}

#[derive(Clone, Debug)]
struct Hex(Pattern);

impl FromStr for Hex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let byte = |digits: &[u8]| match *digits {
            [high, low] => {
                Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
            }
            _ => None,
        };
        let bytes = |word: &str| -> Option<Pattern> {
            if let Some((least, most)) = word.split_once('-') {
                let values = byte(least.as_bytes())?..=byte(most.as_bytes())?;
                return (!values.is_empty()).then(|| vec![values]);
            }
            let one = |pair| if pair == b"??" { Some(ANY_BYTE) } else { byte(pair).map(|b| b..=b) };
            word.as_bytes().chunks(2).map(one).collect()
        };
        let mut pattern = Vec::new();
        for word in text.split(|c: char| c.is_whitespace() || c == ':') {
            pattern.extend(bytes(word).ok_or_else(|| {
                format!("{word:?} is not hex: give bytes in the order of the wire, like \"6c 9d ?? 01-05\"")
            })?);
        }
        Ok(Self(pattern))
    }
}

/// In lower case, where `*` stands for any text.
#[derive(Clone, Debug)]
pub struct ServerName(pub String);

impl FromStr for ServerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._*".contains(c);
        if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.starts_with('.')
            || !name.chars().all(allowed)
        {
            return Err(format!(
                "{text:?} is not a server name, like \"s3.example.com\" or \"*.example.com\""
            ));
        }
        Ok(Self(name))
    }
}

super::deserialize_from_str!(Hex, "bytes in hex, in quotes");
super::deserialize_from_str!(ServerName, "a server name");
