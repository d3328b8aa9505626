//! Copies between the host and the device.

use super::api::Handle;
use super::device::Gpu;
use super::resource::{Event, Resource};
use crate::backend::Address;
use crate::{Result, parallel};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

/// Two halves and the status word fit one 2 MiB page. Pinning more costs more than it gains.
const HALF_BYTES: usize = (1 << 20) - 4096;
/// Each thread of a large upload pins memory of its own, which this much data repays.
const BYTES_PER_THREAD: usize = 16 << 20;
/// On an H100, eight threads lose more to setting up than they gain over four.
const MOST_THREADS: usize = 4;

/// Pinned memory through which the device reads one half while the host fills the other.
///
/// Its owner waits for the queued copies before dropping it.
pub struct Staging {
    memory: Resource,
    /// For each half, the point at which the device has read it.
    drained: [Event; 2],
    half: usize,
    filled: usize,
}

impl Staging {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let memory = Resource::pinned(gpu, 2 * HALF_BYTES + size_of::<AtomicU32>())?;
        let drained = [Event::new(gpu, false)?, Event::new(gpu, false)?];
        Ok(Self { memory, drained, half: 0, filled: 0 })
    }

    /// A word after the halves, which kernels can write and the host reads without a copy.
    pub fn word(&self) -> &AtomicU32 {
        // SAFETY: it is aligned, inside the allocation, and no part of either half.
        unsafe { AtomicU32::from_ptr((self.memory.handle + 2 * HALF_BYTES) as *mut u32) }
    }

    /// Where kernels find [`Self::word`].
    pub fn word_address(&self) -> Result<Address> {
        let Resource { gpu, handle, .. } = &self.memory;
        let mut address = 0;
        // SAFETY: the pointer is valid, and the memory is pinned and mapped.
        let status = unsafe { (gpu.api().pinned_address)(&mut address, *handle, 0) };
        gpu.check(status, "mapping pinned host memory")?;
        Ok((address + 2 * HALF_BYTES) as Address)
    }

    /// Queues a copy, and is done with `from` on return. `stream` must run after the streams of
    /// all earlier calls.
    pub fn upload(&mut self, stream: Handle, mut from: &[u8], mut to: Address) -> Result<()> {
        let gpu = &self.memory.gpu;
        while !from.is_empty() {
            if self.filled == HALF_BYTES {
                self.drained[self.half].record(stream)?;
                self.drained[1 - self.half].wait()?;
                (self.half, self.filled) = (1 - self.half, 0);
            }
            let (piece, rest) = from.split_at(from.len().min(HALF_BYTES - self.filled));
            let staged = (self.memory.handle + self.half * HALF_BYTES + self.filled) as *mut u8;
            self.filled = (self.filled + piece.len()).next_multiple_of(256);
            // SAFETY: the piece fits the rest of this half, which no queued copy still reads.
            // The caller vouches for the device's memory.
            let status = unsafe {
                staged.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                (gpu.api().copy_to_device)(to as Handle, staged, piece.len(), stream)
            };
            gpu.check(status, "copying to the GPU")?;
            (from, to) = (rest, to + piece.len() as Address);
        }
        Ok(())
    }
}

/// Fills `to` after the stream's work, and waits. The GPU is current.
pub fn download(gpu: &Gpu, stream: Handle, from: Address, to: &mut [u8]) -> Result<()> {
    let status = match to.len() {
        0 => 0,
        // SAFETY: `to` stays borrowed until the stream has been waited for.
        bytes => unsafe {
            (gpu.api().copy_to_host)(to.as_mut_ptr(), from as Handle, bytes, stream)
        },
    };
    let waited = gpu.synchronize(stream);
    gpu.check(status, "copying from the GPU").and(waited)
}

/// Copies each piece to its address, and waits.
pub fn upload(gpu: &Arc<Gpu>, stream: Handle, pieces: &[(Address, &[u8])]) -> Result<()> {
    let bytes: usize = pieces.iter().map(|(_, piece)| piece.len()).sum();
    if bytes < BYTES_PER_THREAD {
        return upload_directly(gpu, stream, pieces);
    }
    // Threads take chunks as they come free, since some start late or wait for the disk.
    let chunks = pieces
        .iter()
        .flat_map(|&(to, piece)| (to..).step_by(2 * HALF_BYTES).zip(piece.chunks(2 * HALF_BYTES)));
    let chunks: Vec<_> = chunks.collect();
    let next = AtomicUsize::new(0);
    let threads = (bytes / BYTES_PER_THREAD).min(parallel::cores()).min(MOST_THREADS);
    parallel::on_threads(threads, &|| upload_chunks(gpu, &chunks, &next))
}

/// Leaves the staging to the driver.
fn upload_directly(gpu: &Gpu, stream: Handle, pieces: &[(Address, &[u8])]) -> Result<()> {
    let _current = gpu.enter()?;
    let queued = pieces.iter().filter(|(_, from)| !from.is_empty()).try_for_each(|&(to, from)| {
        // SAFETY: the piece stays borrowed until the stream has been waited for.
        let status =
            unsafe { (gpu.api().copy_to_device)(to as Handle, from.as_ptr(), from.len(), stream) };
        gpu.check(status, "copying to the GPU")
    });
    queued.and(gpu.synchronize(stream))
}

fn upload_chunks(gpu: &Arc<Gpu>, chunks: &[(Address, &[u8])], next: &AtomicUsize) -> Result<()> {
    let _current = gpu.enter()?;
    let stream = Resource::stream(gpu)?;
    let mut staging = Staging::new(gpu)?;
    let mut mine = std::iter::from_fn(|| chunks.get(next.fetch_add(1, Ordering::Relaxed)));
    let queued = mine.try_for_each(|&(to, from)| staging.upload(stream.handle, from, to));
    queued.and(gpu.synchronize(stream.handle))
}
