//! Leaves the standard library's backtrace printer out of release builds.
//!
//! The library prints no panics, yet the printer's DWARF reader and decompressor would be a fifth of
//! its size, and stable Rust has no switch for them. They are reached only through the function that
//! `_Unwind_Backtrace` calls for each frame. Link-time optimisation drops them all when it sees a
//! `_Unwind_Backtrace` that finds no frames. Unwinding itself does not use that function.

use std::ffi::{c_int, c_void};

const END_OF_STACK: c_int = 5;

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *const c_void, _argument: *mut c_void) -> c_int {
    END_OF_STACK
}

// The assembler renames it, so a program that links the library keeps the real one.
std::arch::global_asm!(
    ".hidden _Unwind_Backtrace",
    ".symver _Unwind_Backtrace, migx_no_backtrace@, remove",
);
