//! Why a kernel could not be compiled.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No compiler on this machine serves the target. The text says what to install.
    #[error("{0}")]
    Missing(String),
    /// The compiler ran and made no usable code.
    #[error("{tool} failed: {log}")]
    Failed { tool: String, log: String },
    #[error("{tool} did not finish within {} s", limit.as_secs())]
    TimedOut { tool: String, limit: Duration },
    #[error("the compilation was cancelled")]
    Cancelled,
}

impl Error {
    /// Keeps the start of a long log, where the first error is.
    pub(crate) fn failed(tool: &str, log: &str) -> Self {
        const LONGEST_LOG: usize = 6000;
        let log = log.trim();
        let kept = &log[..log.floor_char_boundary(LONGEST_LOG)];
        let ending = if kept.len() < log.len() { "\n..." } else { "" };
        Self::Failed { tool: tool.to_owned(), log: format!("{kept}{ending}") }
    }
}
