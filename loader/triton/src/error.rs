//! Errors and log lines, as Triton takes and gives them.

use crate::api::{self, Status};
use migx_loader::ErrorKind;
use std::ffi::{CStr, CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    code: c_int,
    message: String,
}

impl Error {
    /// The fault of a request or of a configuration.
    pub fn argument(message: impl Into<String>) -> Self {
        Self { code: api::ERROR_INVALID_ARGUMENT, message: message.into() }
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self { code: api::ERROR_INTERNAL, message: message.into() }
    }

    pub fn into_status(self) -> Status {
        // SAFETY: Triton copies the message.
        unsafe { api::TRITONSERVER_ErrorNew(self.code, c_string(&self.message).as_ptr()) }
    }
}

impl From<migx_loader::Error> for Error {
    fn from(error: migx_loader::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Argument | ErrorKind::Fault => api::ERROR_INVALID_ARGUMENT,
            ErrorKind::OutOfMemory | ErrorKind::NoDevice => api::ERROR_UNAVAILABLE,
            _ => api::ERROR_INTERNAL,
        };
        Self { code, message: error.to_string() }
    }
}

/// # Safety
///
/// The status comes from Triton, and is not used again.
pub unsafe fn check(status: Status) -> Result {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the error is alive until it is deleted here, and its message is copied before.
    unsafe {
        let message = CStr::from_ptr(api::TRITONSERVER_ErrorMessage(status));
        let message = message.to_string_lossy().into_owned();
        let code = api::TRITONSERVER_ErrorCode(status);
        api::TRITONSERVER_ErrorDelete(status);
        Err(Error { code, message })
    }
}

/// Does the work of a call from Triton. A panic must not take the server's other models along.
pub fn guard(work: impl FnOnce() -> Result) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(bug()));
    outcome.map_or_else(Error::into_status, |()| std::ptr::null_mut())
}

pub fn bug() -> Error {
    Error::internal("a bug in the migx back end; the server's log has more")
}

pub fn log(level: c_int, message: &str) {
    let message = c_string(message);
    // SAFETY: both strings outlive the call.
    let _ = unsafe {
        check(api::TRITONSERVER_LogMessage(level, c"migx".as_ptr(), 0, message.as_ptr()))
    };
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero is left")
}
