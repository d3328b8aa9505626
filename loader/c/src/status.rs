//! Turns errors and panics into codes and messages.

use crate::pointer::c_string;
use migx_loader::ErrorKind;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// MIGX_OK or one of the MIGX_ERROR codes. Later releases may add codes.
pub type Status = i32;

pub const MIGX_OK: Status = 0;
/// A pointer, an input, an output buffer or an option is wrong.
pub const MIGX_ERROR_ARGUMENT: Status = 1;
/// A file could not be read.
pub const MIGX_ERROR_IO: Status = 2;
/// The bytes are not a bundle, or are truncated, damaged or malformed.
pub const MIGX_ERROR_INVALID_BUNDLE: Status = 3;
/// The bundle needs another release of the library.
pub const MIGX_ERROR_VERSION: Status = 4;
/// The bundle is not the one with the expected digest.
pub const MIGX_ERROR_DIGEST: Status = 5;
/// The machine has no device, or no driver, that runs the bundle.
pub const MIGX_ERROR_NO_DEVICE: Status = 6;
/// The model met data that it cannot process, such as an index out of range.
pub const MIGX_ERROR_FAULT: Status = 7;
/// Kernels had to be compiled, and the compiler is missing, failed or hung.
pub const MIGX_ERROR_COMPILER: Status = 8;
pub const MIGX_ERROR_OUT_OF_MEMORY: Status = 9;
/// The driver or the operating system refused a call.
pub const MIGX_ERROR_DEVICE: Status = 10;
/// A bug in the library.
pub const MIGX_ERROR_INTERNAL: Status = 11;
/// No trusted key has signed the bundle as it is.
pub const MIGX_ERROR_UNTRUSTED: Status = 12;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub fn argument(message: String) -> Self {
        Self { status: MIGX_ERROR_ARGUMENT, message }
    }
}

impl From<migx_loader::Error> for Failure {
    fn from(error: migx_loader::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Argument => MIGX_ERROR_ARGUMENT,
            ErrorKind::Io => MIGX_ERROR_IO,
            ErrorKind::InvalidBundle => MIGX_ERROR_INVALID_BUNDLE,
            ErrorKind::Version => MIGX_ERROR_VERSION,
            ErrorKind::Digest => MIGX_ERROR_DIGEST,
            ErrorKind::NoDevice => MIGX_ERROR_NO_DEVICE,
            ErrorKind::Fault => MIGX_ERROR_FAULT,
            ErrorKind::Compiler => MIGX_ERROR_COMPILER,
            ErrorKind::OutOfMemory => MIGX_ERROR_OUT_OF_MEMORY,
            ErrorKind::Device => MIGX_ERROR_DEVICE,
            ErrorKind::Untrusted => MIGX_ERROR_UNTRUSTED,
            _ => MIGX_ERROR_INTERNAL,
        };
        Self { status, message: error.to_string() }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function. No panic leaves it, and none is printed.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> Status {
    let mut body = Some(body);
    run_guarded(&mut || body.take().map_or(Ok(()), |body| body()))
}

/// Apart from `guard`, so that the library holds this code once.
fn run_guarded(body: &mut dyn FnMut() -> Result) -> Status {
    static SILENCE: Once = Once::new();
    // Where a panic ends the process, its message is all that is left to report.
    if cfg!(panic = "unwind") {
        SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));
    }
    let failure = match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return MIGX_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            let message = format!("a bug in libmigx, please report it: {text}");
            Failure { status: MIGX_ERROR_INTERNAL, message }
        }
    };
    // A thread that is ending has no storage left, and does without the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
    failure.status
}

/// The message of this thread's last failure, in UTF-8. It is valid until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn migx_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn migx_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        let status = guard(|| panic!("slot {} is empty", std::hint::black_box(3)));
        drop(panic::take_hook());
        assert_eq!(status, MIGX_ERROR_INTERNAL);
        assert!(LAST_ERROR.take().to_str().unwrap().ends_with("slot 3 is empty"));
    }
}
