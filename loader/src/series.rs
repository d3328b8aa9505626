//! The series of random numbers that a session's runs draw from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct Series {
    seed: u64,
    /// Tells sessions without a seed apart.
    entropy: u64,
    runs: AtomicU64,
}

impl Series {
    pub fn new(seed: Option<u64>) -> Self {
        let entropy = if seed.is_some() { 0 } else { crate::platform::entropy() };
        Self { seed: seed.unwrap_or(0), entropy, runs: AtomicU64::new(0) }
    }

    /// What `Buffer::Seed` holds during the next run.
    pub fn next_run(&self) -> [[u8; 8]; 3] {
        [self.seed, self.entropy, self.runs.fetch_add(1, Relaxed)].map(u64::to_le_bytes)
    }
}
