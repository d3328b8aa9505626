//! Linux, Android, macOS, iOS and Windows.

mod code;
mod cores;

pub(crate) use code::{call, load};
pub(crate) use cores::fast_cores;
pub(crate) use std::process::id as process;
pub(crate) use std::time::Instant;

use std::hash::{BuildHasher, RandomState};
use std::thread::{self, JoinHandle};

pub(crate) fn entropy() -> u64 {
    // The standard library takes the keys of its hashers from the operating system.
    RandomState::new().hash_one(())
}

/// A thread of the pool.
pub(crate) struct Worker(JoinHandle<()>);

impl Worker {
    pub fn start(serve: impl FnOnce() + Send + 'static) -> Option<Self> {
        thread::Builder::new().name("migx-cpu".into()).spawn(serve).ok().map(Self)
    }

    pub fn unpark(&self) {
        self.0.thread().unpark();
    }

    pub fn join(self) {
        let _ = self.0.join();
    }
}
