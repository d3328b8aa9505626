//! A session's settings. They are set by name, so that new ones leave the ABI as it is.

use crate::pointer::{borrow_mut, c_string, create, file_path, free, text};
use crate::status::{Status, guard};
use migx_loader::Options;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// A session's settings. By default it writes no file and starts no process.
pub struct OptionsHandle(pub(crate) Options);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_options_new(options: *mut *mut OptionsHandle) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { create(options, "options", || Ok(OptionsHandle(Options::default()))) })
}

/// Sets one option:
///
///     device                  cpu, cuda[:N] or hip[:N]; the default is the best one
///     threads                 CPU threads, counting the caller's
///     finish                  lazy (the default), eager or never
///     allow_compiler_process  true or false; finishing on a CPU needs it
///     compiler_timeout        in seconds
///     cache_dir               keeps finished kernels for later processes
///     most_kernels            finished kernels that the session keeps
///     most_shapes             shapes that each context remembers
///     record_shapes           true or false
///     graphs                  true or false; the default is on for CUDA and off for HIP
///     seed                    fixes the random numbers of the runs; by default they differ
///     library_folder          adds a folder that is searched first for GPU libraries
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_options_set(
    options: *mut OptionsHandle,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        let options = &mut borrow_mut(options, "options")?.0;
        match text(name, "name")? {
            "cache_dir" => options.cache_dir = Some(file_path(value, "value")?),
            "library_folder" => options.library_folders.push(file_path(value, "value")?),
            name => options.set(name, text(value, "value")?)?,
        }
        Ok(())
    })
}

/// Sets the function that hears of what costs speed but not correctness; null for none. It is
/// called only from within a call on the session or on one of its contexts, or from their `_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_options_on_warning(
    options: *mut OptionsHandle,
    handler: Option<unsafe extern "C" fn(message: *const c_char, user_data: *mut c_void)>,
    user_data: *mut c_void,
) -> Status {
    let user_data = user_data.expose_provenance();
    // SAFETY: the library's contract, which covers calling the handler with its data.
    guard(|| unsafe {
        borrow_mut(options, "options")?.0.on_warning = handler.map(|handler| {
            Arc::new(move |message: &str| handler(c_string(message).as_ptr(), user_data as _)) as _
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_options_free(options: *mut OptionsHandle) {
    // SAFETY: the library's contract.
    unsafe { free(options) }
}
