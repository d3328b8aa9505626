//! Trying again after what a network or a busy server may cause.

use crate::failure::{Failure, Result};
use std::time::Duration;

/// The pauses before each further attempt.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(2)];

pub(super) enum Trouble {
    /// The next attempt may go better.
    Transient(String),
    Lasting(Failure),
}

pub(super) type Attempt<T> = std::result::Result<T, Trouble>;

impl Trouble {
    pub(super) fn lasting(message: impl std::fmt::Display) -> Self {
        Self::Lasting(Failure::new(message))
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Lasting(failure)
    }
}

/// For the network's errors. Those of files become failures first.
impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Transient(error.to_string())
    }
}

pub(super) fn retrying<T>(mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    let mut pauses = PAUSES.into_iter();
    loop {
        match (attempt(), pauses.next()) {
            (Ok(value), _) => return Ok(value),
            (Err(Trouble::Transient(_)), Some(pause)) => std::thread::sleep(pause),
            (Err(Trouble::Transient(reason)), None) => return Err(Failure::new(reason)),
            (Err(Trouble::Lasting(failure)), _) => return Err(failure),
        }
    }
}
