//! Device and pinned memory, and copies.

use crate::Region;
use crate::driver::{Code, Driver, Handle, Out, Result, give, misuse, require, setting};
use crate::streams::Work;
use std::sync::Arc;

/// Unmapped space on each side, so that a stray access misses the neighbours.
const GAP: usize = 1 << 16;

pub(crate) struct Allocation {
    bytes: usize,
    /// `None` for pinned memory of the host.
    device: Option<usize>,
    is_written_by_kernels: bool,
}

pub(crate) fn capacity() -> usize {
    setting("MEMORY").unwrap_or(8 << 30)
}

/// Maps fresh pages, at `address` if that is not zero.
fn map(address: usize, bytes: usize, protection: i32) -> Result<usize> {
    let fixed = if address == 0 { 0 } else { libc::MAP_FIXED };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed;
    // SAFETY: a fixed address is always within a range that this function reserved before.
    let start = unsafe { libc::mmap(address as _, bytes, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED { Err(Code::OUT_OF_MEMORY.into()) } else { Ok(start as usize) }
}

impl Driver {
    fn used_bytes(&self, device: usize) -> usize {
        let own = self.allocations.values().filter(|it| it.device == Some(device));
        own.map(|allocation| allocation.bytes).sum()
    }

    pub fn allocate(&mut self, address: Out<usize>, bytes: usize) -> Result {
        let device = self.current_device()?;
        if bytes > capacity() - self.used_bytes(device) {
            return Err(Code::OUT_OF_MEMORY.into());
        }
        give(address, self.add_allocation(bytes, Some(device))?)
    }

    pub fn allocate_pinned(&mut self, address: Out<usize>, bytes: usize, _flags: u32) -> Result {
        give(address, self.add_allocation(bytes, None)?)
    }

    fn add_allocation(&mut self, bytes: usize, device: Option<usize>) -> Result<usize> {
        let allocation = Allocation { bytes, device, is_written_by_kernels: false };
        if allocation.bytes == 0 {
            require(!self.chip.is_nvidia(), || "an allocation of no bytes".to_owned())?;
            return Ok(0);
        }
        let pages = map(0, allocation.bytes + 2 * GAP, libc::PROT_NONE)? + GAP;
        // Drivers promise an alignment of 256 bytes, and no more.
        let start = map(pages, allocation.bytes + 256, libc::PROT_READ | libc::PROT_WRITE)? + 256;
        // SAFETY: these bytes have just been mapped. All ones is a NaN in every format.
        unsafe { (start as *mut u8).write_bytes(0xff, allocation.bytes) };
        self.allocations.insert(start, allocation);
        Ok(start)
    }

    pub fn free(&mut self, address: usize) -> Result {
        self.remove_allocation(address, true)
    }

    pub fn free_pinned(&mut self, address: usize) -> Result {
        self.remove_allocation(address, false)
    }

    fn remove_allocation(&mut self, address: usize, is_on_device: bool) -> Result {
        if address == 0 {
            return Ok(());
        }
        let found = self.allocations.get(&address);
        let is_live = found.is_some_and(|it| it.device.is_some() == is_on_device);
        require(is_live, || format!("{address:#x} is not a live allocation of this kind"))?;
        // Freeing waits for the device.
        self.finish_all();
        let allocation = self.allocations.remove(&address).unwrap();
        // The addresses stay reserved, so that they never become valid again.
        map(address - 256, allocation.bytes + 256, libc::PROT_NONE).map(drop)
    }

    /// What a kernel on this device may touch.
    pub fn reachable_regions(&self, device: usize) -> Vec<Region> {
        let reachable =
            self.allocations.iter().filter(|it| it.1.device.unwrap_or(device) == device);
        let region = |(&start, it): (&usize, &Allocation)| Region {
            start,
            end: start + it.bytes,
            is_written: it.is_written_by_kernels,
        };
        reachable.map(region).collect()
    }

    pub fn note_writes(&mut self, regions: &[Region]) {
        for region in regions {
            self.allocations.get_mut(&region.start).unwrap().is_written_by_kernels =
                region.is_written;
        }
    }

    /// The allocation that holds the bytes; `None` if they start in ordinary host memory.
    fn allocation_of(&self, address: usize, bytes: usize) -> Result<Option<&Allocation>> {
        let before = self.allocations.range(..=address).next_back();
        let Some((start, allocation)) = before.filter(|(start, it)| address - *start < it.bytes)
        else {
            return Ok(None);
        };
        let (offset, size) = (address - start, allocation.bytes);
        require(bytes <= size - offset, || {
            format!("{bytes} bytes at offset {offset} of an allocation of {size}")
        })?;
        Ok(Some(allocation))
    }

    /// Says whether the range is in an allocation, as opposed to pageable memory.
    fn check_range(&self, address: usize, bytes: usize, is_on_device: bool) -> Result<bool> {
        let allocation = self.allocation_of(address, bytes)?;
        if bytes > 0 && allocation.is_some_and(|it| it.device.is_some()) != is_on_device {
            let place = if is_on_device { "live device" } else { "host" };
            return Err(misuse(Code::INVALID_VALUE, format!("{address:#x} is not {place} memory")));
        }
        Ok(allocation.is_some())
    }

    /// # Safety
    /// `from` must be readable for `bytes`.
    pub unsafe fn upload(&mut self, to: usize, from: usize, bytes: usize, on: Handle) -> Result {
        self.check_range(to, bytes, true)?;
        if self.check_range(from, bytes, false)? || bytes == 0 {
            return self.enqueue(on, Work::Copy { to, from, bytes });
        }
        // SAFETY: the caller vouches for the source, which drivers read before they return.
        let data = Arc::from(unsafe { std::slice::from_raw_parts(from as *const u8, bytes) });
        self.enqueue(on, Work::Write { to, data })
    }

    /// # Safety
    /// `to` must be writable for `bytes`.
    pub unsafe fn download(&mut self, to: usize, from: usize, bytes: usize, on: Handle) -> Result {
        self.check_range(from, bytes, true)?;
        if self.check_range(to, bytes, false)? || bytes == 0 {
            return self.enqueue(on, Work::Copy { to, from, bytes });
        }
        // A copy to pageable memory is done when the call returns.
        self.synchronize_stream(on)?;
        // SAFETY: the source is a live allocation, and the caller vouches for the destination.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
        Ok(())
    }

    pub fn copy_on_device(&mut self, to: usize, from: usize, bytes: usize, on: Handle) -> Result {
        self.enqueue(on, self.prepare_copy(to, from, bytes)?)
    }

    pub fn prepare_copy(&self, to: usize, from: usize, bytes: usize) -> Result<Work> {
        self.check_range(to, bytes, true)?;
        self.check_range(from, bytes, true)?;
        require(to.abs_diff(from) >= bytes, || "the ranges of a copy overlap".to_owned())?;
        Ok(Work::Copy { to, from, bytes })
    }

    pub fn pinned_address(&mut self, address: Out<usize>, host: usize, _flags: u32) -> Result {
        require(self.check_range(host, 1, false)?, || format!("{host:#x} is not pinned"))?;
        give(address, host)
    }

    /// Checks the ranges again, as a graph can outlive the memory that it names.
    pub fn perform_copy(&self, to: usize, from: Source) -> Result {
        let (from, bytes) = match from {
            Source::Bytes(data) => (data.as_ptr() as usize, data.len()),
            Source::Allocation { start, bytes } => (self.require_live(start, bytes)?, bytes),
        };
        if bytes > 0 {
            let to = self.require_live(to, bytes)? as *mut u8;
            // SAFETY: both ranges are live allocations or a borrowed slice.
            unsafe { to.copy_from(from as *const u8, bytes) };
        }
        Ok(())
    }

    fn require_live(&self, address: usize, bytes: usize) -> Result<usize> {
        let is_live = bytes == 0 || self.allocation_of(address, bytes)?.is_some();
        require(is_live, || format!("a copy uses {address:#x} after it was freed"))?;
        Ok(address)
    }
}

pub(crate) enum Source<'a> {
    Bytes(&'a [u8]),
    Allocation { start: usize, bytes: usize },
}
