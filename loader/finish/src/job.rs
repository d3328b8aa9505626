//! What goes into a compilation, and what comes out.

use crate::{Error, exit};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// One kernel to compile.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Job<'a> {
    /// The symbol of the entry function.
    pub entry: &'a str,
    pub source: &'a str,
    /// Options that hold for any compiler of the target; see [`crate::default_options`].
    pub options: &'a [String],
    pub(crate) limits: Limits<'a>,
}

impl<'a> Job<'a> {
    pub fn new(entry: &'a str, source: &'a str, options: &'a [String]) -> Self {
        Self { entry, source, options, limits: Limits::default() }
    }

    /// Gives up after this long, instead of after five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Gives up within milliseconds of the flag being set.
    pub fn cancelled_by(mut self, flag: &'a AtomicBool) -> Self {
        self.limits.cancelled = Some(flag);
        self
    }
}

/// When to stop waiting for a compiler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits<'a> {
    pub(crate) timeout: Duration,
    pub(crate) cancelled: Option<&'a AtomicBool>,
}

impl Default for Limits<'_> {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(300), cancelled: None }
    }
}

impl Limits<'_> {
    pub(crate) fn check(&self, tool: &str, start: Instant) -> Result<(), Error> {
        if exit::has_begun() || self.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            Err(Error::Cancelled)
        } else if start.elapsed() > self.timeout {
            Err(Error::TimedOut { tool: tool.to_owned(), limit: self.timeout })
        } else {
            Ok(())
        }
    }
}

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Code {
    /// A cubin, an AMD code object, or CPU code without relocations whose entry is at offset 0.
    pub object: Vec<u8>,
    /// PTX, without a closing zero, for `sm_75` and `sm_80` only.
    pub portable: Option<Vec<u8>>,
}

impl Code {
    pub(crate) fn native(object: Vec<u8>) -> Self {
        Self { object, portable: None }
    }

    /// The form in which caches keep it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (self.object.len() as u64).to_le_bytes();
        [&length[..], &self.object, self.portable.as_deref().unwrap_or_default()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (object, portable) =
            rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let portable = (!portable.is_empty()).then(|| portable.to_vec());
        Some(Self { object: object.to_vec(), portable })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_survives_its_cached_form() {
        for portable in [None, Some(b"ptx".to_vec())] {
            let code = Code { object: vec![1, 2, 3], portable };
            assert_eq!(Code::from_bytes(&code.to_bytes()), Some(code));
        }
        assert_eq!(Code::from_bytes(&[255; 12]), None);
    }
}
