//! Calling ONNX Runtime, and being called by it.

use super::abi::*;
use crate::failure::{Explain, Failure, Result, fail};
use crate::progress::Progress;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

struct Runtime {
    api: &'static OrtApi,
    /// 23 for ONNX Runtime 1.23.
    release: u32,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Comes before all else here. A failure is a status of the ONNX Runtime that is calling.
pub fn connect(base: &OrtApiBase) -> std::result::Result<(), Status> {
    let refuse = |message: String| {
        // SAFETY: every release has the first version of the table.
        Err(unsafe { (*(base.GetApi)(1)).CreateStatus(ORT_EP_FAIL, c_string(&message).as_ptr()) })
    };
    // SAFETY: the version is a static string.
    let version = unsafe { CStr::from_ptr((base.GetVersionString)()) }.to_string_lossy();
    // SAFETY: the table is static, or null if the release is too old.
    let Some(api) = (unsafe { (base.GetApi)(API_VERSION).as_ref() }) else {
        return refuse(format!("found ONNX Runtime {version}; the provider needs 1.23 or later"));
    };
    let minor = version.strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    let runtime = RUNTIME.get_or_init(|| Runtime { api, release: minor.unwrap_or(u32::MAX) });
    if !ptr::eq(runtime.api, api) {
        return refuse("the provider serves another copy of ONNX Runtime in this process".into());
    }
    Ok(())
}

fn runtime() -> &'static Runtime {
    RUNTIME.get().expect("ONNX Runtime creates the factory first")
}

pub fn api() -> &'static OrtApi {
    runtime().api
}

pub fn provider_api() -> &'static OrtEpApi {
    // SAFETY: the table is static, in every build that loads plugins.
    unsafe { &*api().GetEpApi() }
}

/// Whether this is ONNX Runtime 1.`release` or later.
pub fn is_at_least(release: u32) -> bool {
    runtime().release >= release
}

/// Runs the body of a callback, and turns its failure or panic into a status.
pub fn guard(work: impl FnOnce() -> Result<()>) -> Status {
    let message = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(failure)) => failure.to_string(),
        Err(_) => "a bug in migx-aot, whose place is on standard error; please report it".into(),
    };
    // SAFETY: the message is copied.
    unsafe { api().CreateStatus(ORT_EP_FAIL, c_string(&message).as_ptr()) }
}

/// # Safety
///
/// A function of ONNX Runtime has just returned the status, which this releases.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise. The message is copied first.
    unsafe {
        let failure = Failure::new(CStr::from_ptr(api().GetErrorMessage(status)).to_string_lossy());
        api().ReleaseStatus(status);
        Err(failure)
    }
}

/// Calls a function that gives its result through a pointer.
///
/// # Safety
///
/// As for [`check`], and `T` is a number, a bool or a raw pointer.
pub unsafe fn get<T>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut result = MaybeUninit::zeroed();
    // SAFETY: the caller's promise; zero is a value of such a type.
    unsafe { check(call(result.as_mut_ptr())).map(|()| result.assume_init()) }
}

/// # Safety
///
/// The pointer is null, which counts as empty, or to a C string that lasts for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    if pointer.is_null() {
        return Ok("");
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str().explain(|| format!("cannot read the name {text:?}"))
}

/// # Safety
///
/// Unless `count` is 0, the pointer is to that many items, which last for `'a`.
pub unsafe fn array<'a, T>(pointer: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(pointer, count) } }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

/// An object that ONNX Runtime has made for us to release.
pub struct Owned<T> {
    pub pointer: *mut T,
    release: unsafe fn(&OrtApi, *mut T),
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// As for [`get`]. `create` gives an object that `release` is for.
    pub unsafe fn new(
        create: impl FnOnce(*mut *mut T) -> Status,
        release: unsafe fn(&OrtApi, *mut T),
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let pointer = unsafe { get(create) }?;
        if pointer.is_null() {
            fail!("ONNX Runtime gave a null object");
        }
        Ok(Self { pointer, release })
    }
}

impl<T> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it is not null, and lives until the drop.
        unsafe { &*self.pointer }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and this is its function.
        unsafe { (self.release)(api(), self.pointer) }
    }
}

impl OrtKeyValuePairs {
    pub fn of(pairs: &[(&str, &str)]) -> Result<Owned<Self>> {
        // SAFETY: the contract. The strings are copied.
        unsafe {
            let create = |result| {
                api().CreateKeyValuePairs(result);
                null_mut()
            };
            let owned = Owned::new(create, OrtApi::ReleaseKeyValuePairs)?;
            for (key, value) in pairs {
                api().AddKeyValuePair(
                    owned.pointer,
                    c_string(key).as_ptr(),
                    c_string(value).as_ptr(),
                );
            }
            Ok(owned)
        }
    }

    pub fn to_map(&self) -> Result<BTreeMap<&str, &str>> {
        let mut keys = ptr::null();
        let mut values = ptr::null();
        let mut count = 0;
        // SAFETY: the contract. The arrays and their strings belong to `self`.
        unsafe {
            api().GetKeyValuePairs(self, &mut keys, &mut values, &mut count);
            let pairs = array(keys, count).iter().zip(array(values, count));
            pairs.map(|(&key, &value)| Ok((text(key)?, text(value)?))).collect()
        }
    }
}

/// The log of a session.
#[derive(Clone)]
pub struct Log(Arc<AtomicPtr<OrtLogger>>);

impl Log {
    /// # Safety
    ///
    /// The logger lasts until [`Self::close`], or until the last message.
    pub unsafe fn new(logger: *const OrtLogger) -> Self {
        Self(Arc::new(logger.cast_mut().into()))
    }

    /// A session that is ending may free its logger before its providers.
    pub fn close(&self) {
        self.0.store(null_mut(), Relaxed)
    }

    pub fn inform(&self, message: &str) {
        self.write(ORT_LOGGING_LEVEL_INFO, message)
    }

    fn write(&self, level: OrtLoggingLevel, message: &str) {
        let logger = self.0.load(Relaxed);
        if logger.is_null() {
            return;
        }
        let file: Vec<PathChar> = b"migx-aot\0".iter().map(|&letter| letter as PathChar).collect();
        let message = c_string(message);
        let name = super::NAME.as_ptr();
        // SAFETY: the contract. A message that cannot be logged is no reason to fail.
        let _ = unsafe {
            check(api().Logger_LogMessage(logger, level, message.as_ptr(), file.as_ptr(), 0, name))
        };
    }
}

impl Progress for Log {
    fn warn(&self, message: &str) {
        self.write(ORT_LOGGING_LEVEL_WARNING, message)
    }
}
