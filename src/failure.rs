//! The failures that scripts tell apart by exit code.

use std::{fmt, io};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Failed = 1,
    Usage = 2,
    /// The host lacks something that viplane needs, or no daemon answers.
    Unavailable = 69,
    Permission = 77,
    Config = 78,
}

#[derive(Debug)]
pub struct Failure {
    kind: Kind,
    message: String,
}

impl Kind {
    pub fn error(self, message: impl fmt::Display) -> anyhow::Error {
        Failure { kind: self, message: message.to_string() }.into()
    }

    pub fn with_code(code: u64) -> Self {
        let all = [Self::Usage, Self::Unavailable, Self::Permission, Self::Config];
        all.into_iter().find(|&kind| kind as u64 == code).unwrap_or(Self::Failed)
    }

    pub fn of(error: &anyhow::Error) -> Self {
        let denied = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
        match error.downcast_ref::<Failure>() {
            Some(failure) => failure.kind,
            None if error.downcast_ref().is_some_and(denied) => Self::Permission,
            None => Self::Failed,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
