//! Makes machine code executable, and calls it.

use crate::backend::Function;
use crate::{Error, ErrorKind, Result};
use std::io;

#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(arguments: *const u64, task: u64, scratch: *mut u8);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(arguments: *const u64, task: u64, scratch: *mut u8);

/// # Safety
///
/// The handle is that of a kernel that is still loaded, and the rest is what that kernel expects.
pub(crate) unsafe fn call(handle: usize, arguments: *const u64, task: u64, scratch: *mut u8) {
    // SAFETY: the caller's promise. A kernel's entry has this signature.
    unsafe {
        std::mem::transmute::<*const (), Entry>(handle as *const ())(arguments, task, scratch)
    }
}

/// Copies a code object to executable pages.
///
/// A copy also works from a `noexec` mount and from bytes in memory, and it cannot change after
/// its hash was checked.
pub(crate) fn load(code: &[u8]) -> Result<Function> {
    copy_to_executable_pages(code).map_err(|error| {
        let message = format!(
            "cannot map a kernel as executable: {error}; where that is forbidden, put the kernels \
             into the application with `migx-aot link`"
        );
        Error::new(ErrorKind::Device, message)
    })
}

#[cfg(not(target_os = "macos"))]
fn copy_to_executable_pages(code: &[u8]) -> io::Result<Function> {
    let mut map = memmap2::MmapMut::map_anon(code.len())?;
    map.copy_from_slice(code);
    let map = map.make_exec()?;
    flush_instruction_cache(&map);
    Ok(Function { handle: map.as_ptr().expose_provenance(), _owner: Box::new(map) })
}

/// The hardened runtime allows only `MAP_JIT` pages, which each thread may either write or execute.
#[cfg(target_os = "macos")]
fn copy_to_executable_pages(code: &[u8]) -> io::Result<Function> {
    use libc::{MAP_ANON, MAP_FAILED, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

    struct Pages {
        address: usize,
        bytes: usize,
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: this is the mapping, and no kernel in it is running any more.
            unsafe { libc::munmap(self.address as *mut _, self.bytes) };
        }
    }

    let bytes = code.len();
    let protection = PROT_READ | PROT_WRITE | PROT_EXEC;
    let flags = MAP_PRIVATE | MAP_ANON | MAP_JIT;
    // SAFETY: the mapping is new and as long as the code, and only this thread's protection changes.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0);
        if start == MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::pthread_jit_write_protect_np(0);
        std::ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), bytes);
        libc::pthread_jit_write_protect_np(1);
        flush_instruction_cache(std::slice::from_raw_parts(start.cast(), bytes));
        let address = start.expose_provenance();
        Ok(Function { handle: address, _owner: Box::new(Pages { address, bytes }) })
    }
}

#[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        fn sys_icache_invalidate(start: *const u8, bytes: usize);
    }
    // SAFETY: the range is mapped, and the function only maintains caches.
    unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) }
}

#[cfg(all(target_arch = "aarch64", not(target_vendor = "apple")))]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped, and the function only maintains caches.
    unsafe { __clear_cache(range.start, range.end) }
}

/// x86 keeps its instruction cache coherent by itself.
#[cfg(not(target_arch = "aarch64"))]
fn flush_instruction_cache(_code: &[u8]) {}
