//! Checked uses of the caller's pointers. Each takes the parameter's name, for the message.

use crate::status::{Failure, Result, guard};
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, TryLockError};

fn check<T>(pointer: *const T, name: &str) -> Result {
    let fault = match pointer {
        _ if pointer.is_null() => "null",
        _ if !pointer.is_aligned() => "misaligned",
        _ => return Ok(()),
    };
    Err(Failure::argument(format!("`{name}` is {fault}")))
}

pub(crate) unsafe fn borrow<'call, T>(pointer: *const T, name: &str) -> Result<&'call T> {
    check(pointer, name)?;
    // SAFETY: a pointer that is not null is valid, by the library's contract.
    Ok(unsafe { &*pointer })
}

pub(crate) unsafe fn borrow_mut<'call, T>(pointer: *mut T, name: &str) -> Result<&'call mut T> {
    check(pointer, name)?;
    // SAFETY: as for `borrow`.
    Ok(unsafe { &mut *pointer })
}

/// The lock turns a second thread's call into an error.
pub(crate) fn enter<'call, T>(object: &'call Mutex<T>, name: &str) -> Result<MutexGuard<'call, T>> {
    object.try_lock().map_err(|error| {
        let fault = match error {
            TryLockError::WouldBlock => "is in use; make one for each thread",
            TryLockError::Poisoned(_) => "met a bug earlier; make another",
        };
        Failure::argument(format!("the {name} {fault}"))
    })
}

/// An empty array may be null.
pub(crate) unsafe fn array<'call, T>(
    start: *const T,
    count: usize,
    name: &str,
) -> Result<&'call [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(start, name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::argument(format!("`{name}` cannot have {count} items")));
    }
    // SAFETY: as for `borrow`.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

pub(crate) unsafe fn array_mut<'call, T>(
    start: *mut T,
    count: usize,
    name: &str,
) -> Result<&'call mut [T]> {
    // SAFETY: as for `borrow`; `array` checks the pointer and the count.
    unsafe {
        let is_empty = array(start, count, name)?.is_empty();
        Ok(if is_empty { &mut [] } else { std::slice::from_raw_parts_mut(start, count) })
    }
}

pub(crate) unsafe fn text<'call>(pointer: *const c_char, name: &str) -> Result<&'call str> {
    check(pointer, name)?;
    // SAFETY: as for `borrow`.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Failure::argument(format!("`{name}` is not UTF-8")))
}

/// Any bytes on Unix, and UTF-8 elsewhere.
pub(crate) unsafe fn file_path(pointer: *const c_char, name: &str) -> Result<PathBuf> {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStrExt;
        check(pointer, name)?;
        // SAFETY: as for `borrow`.
        Ok(std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()).into())
    }
    // SAFETY: as for `borrow`.
    #[cfg(not(unix))]
    unsafe { text(pointer, name) }.map(PathBuf::from)
}

/// Stores a result, which is the default value (zero or null) if `make` fails.
pub(crate) unsafe fn store<T: Default>(
    place: *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    check(place, name)?;
    // SAFETY: as for `borrow`. Nothing reads what was there, which may be uninitialised.
    unsafe {
        place.write(T::default());
        place.write(make()?);
    }
    Ok(())
}

/// Hands a new object to the caller, or null if `make` fails.
pub(crate) unsafe fn create<T>(
    place: *mut *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    // SAFETY: as for `borrow`.
    unsafe { store(place, name, || Ok(Box::into_raw(Box::new(make()?)))) }
}

pub(crate) unsafe fn free<T>(object: *mut T) {
    guard(|| {
        // SAFETY: an object that is not null came from `create`, and is freed once.
        drop((!object.is_null()).then(|| unsafe { Box::from_raw(object) }));
        Ok(())
    });
}

/// A model's names may hold a NUL, which C strings cannot.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The caller's open file, which is never closed here.
pub(crate) unsafe fn borrow_file(descriptor: c_int) -> Result<ManuallyDrop<File>> {
    #[cfg(unix)]
    if descriptor >= 0 {
        // SAFETY: the library's contract.
        return Ok(ManuallyDrop::new(unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) }));
    }
    Err(Failure::argument(format!("{descriptor} is not a Unix file descriptor")))
}
