//! Host memory.

use crate::backend::{Address, Memory};
use crate::{Error, Result};
use memmap2::MmapMut;

/// From this size memory is mapped, so that freeing it returns it to the system at once.
const MAPPED_FROM: usize = 128 << 10;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct Line([u8; 256]);

/// Zeroed memory, aligned to 256 bytes.
pub(crate) fn allocate(bytes: usize) -> Result<Memory> {
    let refused = || Error::out_of_host_memory(bytes);
    if bytes < MAPPED_FROM || cfg!(target_family = "wasm") {
        let count = bytes.div_ceil(size_of::<Line>()).max(1);
        let mut lines = Vec::new();
        lines.try_reserve_exact(count).map_err(|_| refused())?;
        lines.resize(count, Line([0; 256]));
        let address = lines.as_mut_ptr().expose_provenance() as Address;
        return Ok(Memory { address, bytes, _owner: Box::new(lines) });
    }
    // Huge pages spare the first run its page faults, and every run its TLB misses.
    let alignment = if bytes >= HUGE_PAGE && cfg!(target_os = "linux") { HUGE_PAGE } else { 1 };
    let length = bytes.checked_add(alignment - 1).ok_or_else(refused)?;
    let mut map = MmapMut::map_anon(length).map_err(|_| refused())?;
    let start = map.as_mut_ptr().expose_provenance();
    let address = start.next_multiple_of(alignment);
    #[cfg(target_os = "linux")]
    if alignment == HUGE_PAGE {
        // Only advice: a kernel without huge pages refuses it.
        let _ = map.advise_range(memmap2::Advice::HugePage, address - start, bytes);
    }
    Ok(Memory { address: address as Address, bytes, _owner: Box::new(map) })
}
