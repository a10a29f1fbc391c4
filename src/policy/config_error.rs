use std::fmt;
use std::path::{Path, PathBuf};

/// Prints as `FILE:LINE: problem`.
#[derive(Debug)]
pub struct ConfigError {
    file: PathBuf,
    line: Option<usize>,
    problem: String,
}

impl ConfigError {
    pub(super) fn new(file: &Path, line: Option<usize>, problem: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, problem: problem.to_string() }
    }

    pub(super) fn from_toml(file: &Path, text: &str, error: &toml::de::Error) -> Self {
        let line = error.span().map(|span| line_at(text.as_bytes(), span.start));
        let message = error.message().trim().replace('\n', ": ");
        Self::new(file, line, unknown_key(&message).unwrap_or(message))
    }
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`" to suggest the nearest key.
fn unknown_key(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let key = quoted.next()?;
    let known: Vec<&str> = quoted.collect();
    let distance = |known: &&&str| strsim::damerau_levenshtein(&key.to_lowercase(), known);
    Some(match known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2) {
        Some(nearest) => format!("unknown key {key:?}: did you mean {nearest:?}?"),
        None => format!("unknown key {key:?}: the keys here are {}", known.join(", ")),
    })
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.problem),
            None => write!(f, "{}: {}", self.file.display(), self.problem),
        }
    }
}

impl std::error::Error for ConfigError {}
