//! Reuses the memory of dropped tensors.
//!
//! Fresh memory is slow: on a GPU freeing waits for the device, and on a CPU each page faults.

use crate::backend::{Address, Backend, Memory};
use crate::{Result, lock};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

pub(crate) struct Recycler {
    backend: Arc<dyn Backend>,
    spares: Mutex<Spares>,
}

struct Spares {
    /// The longest unused first.
    blocks: VecDeque<Memory>,
    most: usize,
}

/// Memory that goes back to its recycler when dropped.
pub(crate) struct RecycledMemory {
    address: Address,
    memory: Option<Memory>,
    recycler: Arc<Recycler>,
}

impl Recycler {
    /// Keeps at most this many spare blocks.
    pub fn new(backend: Arc<dyn Backend>, most: usize) -> Arc<Self> {
        Arc::new(Self { backend, spares: Mutex::new(Spares { blocks: VecDeque::new(), most }) })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<RecycledMemory> {
        let capacity = size_class(bytes);
        let mut spares = lock(&self.spares);
        let spare = spares.blocks.iter().position(|block| block.bytes == capacity);
        // A miss means that shapes are changing, so the stalest spare has had its day.
        let taken = spares.blocks.remove(spare.unwrap_or(0));
        drop(spares);
        let memory = match taken.filter(|_| spare.is_some()) {
            Some(memory) => memory,
            None => self.backend.allocate(capacity)?,
        };
        Ok(RecycledMemory { address: memory.address, memory: Some(memory), recycler: self.clone() })
    }

    /// Frees the spares, and from now on each block as it is dropped.
    pub fn close(&self) {
        *lock(&self.spares) = Spares { blocks: VecDeque::new(), most: 0 };
    }
}

/// Rounds up by at most an eighth, so that a tensor that grows slowly finds its last block.
fn size_class(bytes: usize) -> usize {
    let step = (1 << bytes.max(1).ilog2() >> 3).max(256);
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes)
}

impl RecycledMemory {
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.recycler.backend
    }

    /// Frees memory whose size will not be asked for again.
    pub fn free(mut self) {
        self.memory = None;
    }

    pub fn recycler(&self) -> &Arc<Recycler> {
        &self.recycler
    }
}

impl Drop for RecycledMemory {
    fn drop(&mut self) {
        let mut spares = lock(&self.recycler.spares);
        spares.blocks.extend(self.memory.take());
        if spares.blocks.len() > spares.most {
            let stalest = spares.blocks.pop_front();
            drop(spares);
            drop(stalest);
        }
    }
}
