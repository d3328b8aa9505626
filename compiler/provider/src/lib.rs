//! The two functions that ONNX Runtime looks for in a provider's library.
//!
//! The provider itself is `compiler/src/provider`, where it can use the compiler's internals. Any
//! shared library that links this crate exports it, as the Python module `migx_aot` does.

use std::ffi::{c_char, c_void};

/// # Safety
///
/// Only ONNX Runtime may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    api_base: *const c_void,
    _default_logger: *const c_void,
    factories: *mut *mut c_void,
    room: usize,
    count: *mut usize,
) -> *mut c_void {
    // SAFETY: these are ONNX Runtime's arguments.
    unsafe { migx_aot::create_factories(api_base, factories, room, count) }
}

/// # Safety
///
/// Only ONNX Runtime may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ReleaseEpFactory(factory: *mut c_void) -> *mut c_void {
    // SAFETY: ONNX Runtime releases each factory once.
    unsafe { migx_aot::release_factory(factory) };
    std::ptr::null_mut()
}
