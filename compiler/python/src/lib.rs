//! The native half of the `migx_aot` package, whose Python half is the only caller of these
//! functions. Each takes a list of words: a count, and that many C strings.

#![allow(clippy::missing_safety_doc)]

// Linking it exports the provider from this library too.
use migx_provider as _;
use serde_json::json;
use std::ffi::{CStr, CString, OsString, c_char};
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};

/// As for a Rust program.
const STATUS_OF_PANIC: u8 = 101;

/// Names the `site-packages` folders that hold the pinned compilers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_aot_pin_packages(count: usize, folders: *const *const c_char) {
    // SAFETY: the Python half passes a list of words.
    let folders = unsafe { read_words(count, folders) };
    migx_libraries::pin_packages(folders.into_iter().map(Into::into).collect());
}

/// Runs the command, and returns its exit status. Wrong usage and `--help` end the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_aot_main(count: usize, words: *const *const c_char) -> u8 {
    // SAFETY: the Python half passes a list of words.
    let words = unsafe { read_words(count, words) };
    catch_unwind(|| migx_aot::command_run(words)).unwrap_or(STATUS_OF_PANIC)
}

/// Builds with the arguments of `migx-aot build`. Returns JSON for `migx_aot_free`: the
/// `warnings`, and a `report` or an `error`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_aot_build(count: usize, words: *const *const c_char) -> *mut c_char {
    // SAFETY: the Python half passes a list of words.
    let words = unsafe { read_words(count, words) };
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&warnings);
    let hear = move |warning: &str| heard.lock().unwrap().push(warning.to_owned());
    let mut answer = match catch_unwind(|| migx_aot::command_build(words, hear)) {
        Ok(Ok(report)) => json!({"report": report}),
        Ok(Err(failure)) => json!({"error": failure.to_string()}),
        Err(_) => json!({"error": "the compiler met a bug, and printed it to standard error"}),
    };
    answer["warnings"] = json!(*warnings);
    CString::new(answer.to_string()).expect("JSON spells out a NUL").into_raw()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_aot_free(answer: *mut c_char) {
    // SAFETY: the Python half passes each answer of `migx_aot_build` once.
    drop(unsafe { CString::from_raw(answer) });
}

/// They are encoded as by Python's `os.fsencode`: any bytes on Unix, and UTF-8 on Windows.
unsafe fn read_words(count: usize, words: *const *const c_char) -> Vec<OsString> {
    let read = |position| {
        // SAFETY: the list has this many C strings.
        let word = unsafe { CStr::from_ptr(*words.add(position)) };
        #[cfg(unix)]
        return std::os::unix::ffi::OsStringExt::from_vec(word.to_bytes().to_vec());
        #[cfg(not(unix))]
        return word.to_string_lossy().into_owned().into();
    };
    (0..count).map(read).collect()
}
