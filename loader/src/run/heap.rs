//! Device memory for temporaries whose sizes appear during a run.
//!
//! A queue runs in order, so a released block can serve the next command at once.

use super::free_list::FreeList;
use super::placement::ALIGNMENT;
use crate::backend::{Address, Backend, Memory, Queue};
use crate::{Error, Result};

const LEAST_CHUNK: usize = 1 << 20;

/// A block is a chunk's number above this many bits of offset, so no gap spans two chunks.
const OFFSET_BITS: u32 = 48;

#[derive(Default)]
pub(super) struct Heap {
    chunks: Vec<Option<Memory>>,
    free: FreeList,
    live_bytes: usize,
    /// The most bytes that have been live in this run.
    pub peak_bytes: usize,
}

impl Heap {
    /// Releases every block, and keeps the memory.
    pub fn reset(&mut self) {
        self.free.clear();
        for (number, chunk) in self.chunks.iter().enumerate() {
            if let Some(chunk) = chunk {
                self.free.give(first_block(number), chunk.bytes as u64);
            }
        }
        (self.live_bytes, self.peak_bytes) = (0, 0);
    }

    pub fn capacity(&self) -> usize {
        self.chunks.iter().flatten().map(|chunk| chunk.bytes).sum()
    }

    pub fn allocate(
        &mut self,
        bytes: usize,
        backend: &dyn Backend,
        queue: &mut dyn Queue,
    ) -> Result<u64> {
        let length = (bytes as u64).next_multiple_of(ALIGNMENT);
        if length >> (OFFSET_BITS - 1).min(usize::BITS - 1) != 0 {
            return Err(Error::too_large());
        }
        loop {
            if let Some(block) = self.free.take(length) {
                self.live_bytes += bytes;
                self.peak_bytes = self.peak_bytes.max(self.live_bytes);
                return Ok(block);
            }
            self.grow(length as usize, backend, queue)?;
        }
    }

    pub fn release(&mut self, block: u64, bytes: usize) {
        self.live_bytes -= bytes;
        self.free.give(block, (bytes as u64).next_multiple_of(ALIGNMENT));
    }

    pub fn address(&self, block: u64) -> Address {
        let chunk = self.chunks[(block >> OFFSET_BITS) as usize].as_ref();
        chunk.map_or(0, |chunk| chunk.address) + (block & ((1 << OFFSET_BITS) - 1))
    }

    /// Adds a chunk in place of the unused ones, which have proved too small. So a tensor that
    /// grows in a loop leaves no trail, and a run that is repeated soon stops allocating.
    fn grow(&mut self, length: usize, backend: &dyn Backend, queue: &mut dyn Queue) -> Result<()> {
        queue.synchronize()?;
        let mut freed = 0;
        for (number, slot) in self.chunks.iter_mut().enumerate() {
            let unused =
                |chunk: &mut Memory| self.free.take_whole(first_block(number), chunk.bytes as u64);
            freed += slot.take_if(unused).map_or(0, |chunk| chunk.bytes);
        }
        let bytes = (length + length / 8).max(freed).max(self.capacity() / 8).max(LEAST_CHUNK);
        let chunk = backend.allocate(bytes.next_multiple_of(ALIGNMENT as usize))?;
        let number = self.chunks.iter().position(Option::is_none).unwrap_or_else(|| {
            self.chunks.push(None);
            self.chunks.len() - 1
        });
        self.free.give(first_block(number), chunk.bytes as u64);
        self.chunks[number] = Some(chunk);
        Ok(())
    }
}

fn first_block(chunk: usize) -> u64 {
    (chunk as u64) << OFFSET_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_tensor_leaves_no_trail_and_a_repeated_run_settles() {
        let backend = crate::cpu::open(Some(1)).unwrap();
        let mut queue = backend.queue().unwrap();
        let mut heap = Heap::default();
        let mut run = || {
            heap.reset();
            let mut previous = None;
            for bytes in (1..200).map(|step| step * 100_000) {
                let block = heap.allocate(bytes, &*backend, &mut *queue).unwrap();
                if let Some((old, old_bytes)) = previous.replace((block, bytes)) {
                    let new = heap.address(block);
                    let old_address = heap.address(old);
                    assert!(
                        new + bytes as u64 <= old_address || old_address + old_bytes as u64 <= new
                    );
                    heap.release(old, old_bytes);
                }
            }
            assert!(heap.capacity() < 2 * heap.peak_bytes);
            heap.chunks
                .iter()
                .flatten()
                .map(|chunk| (chunk.address, chunk.bytes))
                .collect::<Vec<_>>()
        };
        let chunks = [(); 4].map(|()| run());
        assert_eq!(chunks[2], chunks[3]);
    }
}
