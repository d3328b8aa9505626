//! Memory that a context keeps from run to run.

use crate::Result;
use crate::backend::{Address, Backend, Memory, Queue};

/// Memory this small is not worth giving back.
const ALWAYS_KEPT: usize = 1 << 20;
/// Allocating waits for the device, so a small mask must not do it at every few tokens.
const LEAST_GROWTH: usize = 64 << 10;

#[derive(Default)]
pub(super) struct KeptMemory(Option<Memory>);

impl KeptMemory {
    /// The address of at least this many bytes. What was there before may be lost.
    pub fn at_least(
        &mut self,
        bytes: usize,
        backend: &dyn Backend,
        queue: &mut dyn Queue,
    ) -> Result<Address> {
        let wanted = match &self.0 {
            Some(memory) if memory.bytes >= bytes => return Ok(memory.address),
            // What has grown once will grow again, as a decoder's cache does at each token.
            Some(_) => bytes.saturating_add((bytes / 8).max(LEAST_GROWTH)),
            None => bytes.max(1),
        };
        if self.0.is_some() {
            queue.synchronize()?;
            self.0 = None;
        }
        let memory = backend.allocate(wanted).or_else(|_| backend.allocate(bytes.max(1)))?;
        Ok(self.0.insert(memory).address)
    }

    /// Frees the memory if it is far more than is needed. The queue must be idle.
    pub fn trim(&mut self, needed: usize) {
        self.0.take_if(|memory| is_wasteful(memory.bytes, needed));
    }
}

pub(super) fn is_wasteful(capacity: usize, needed: usize) -> bool {
    capacity > ALWAYS_KEPT && capacity / 2 > needed
}
