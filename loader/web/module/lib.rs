//! The loader for JavaScript, whose half in `../src` is the only caller of these functions.
//!
//! Requests and replies are JSON. Bundles and tensors lie in this module's memory, and are named by
//! their addresses.

mod description;
mod requests;

use requests::{Request, Sessions};
use serde_json::json;
use std::alloc::{Layout, alloc, dealloc};
use std::cell::RefCell;
use std::ffi::{CString, c_char};

/// So that kernels can read a bundle in place.
const ALIGNMENT: usize = 64;

thread_local! {
    static SESSIONS: RefCell<Sessions> = RefCell::default();
    static REPLY: RefCell<CString> = RefCell::default();
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()
}

/// Gives null if the memory cannot grow enough.
#[unsafe(no_mangle)]
extern "C" fn migx_allocate(bytes: usize) -> *mut u8 {
    // SAFETY: the layout is not empty.
    layout(bytes).map_or(std::ptr::null_mut(), |layout| unsafe { alloc(layout) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn migx_free(address: *mut u8, bytes: usize) {
    // SAFETY: the caller passes what `migx_allocate` gave for this many bytes, once.
    layout(bytes).inspect(|&layout| unsafe { dealloc(address, layout) });
}

/// A C string with the last request's `value`, or an `error` and its `kind`; or after a trap, the
/// message of the panic.
#[unsafe(no_mangle)]
extern "C" fn migx_reply() -> *const c_char {
    REPLY.with_borrow(|reply| reply.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn migx_request(text: *const u8, bytes: usize) {
    std::panic::set_hook(Box::new(|panic| set_reply(panic)));
    set_reply("");
    // SAFETY: the caller passes memory that it has filled.
    let request =
        serde_json::from_slice::<Request>(unsafe { std::slice::from_raw_parts(text, bytes) });
    let reply = match request {
        // SAFETY: the caller keeps each region that it names for as long as `Request` says.
        Ok(request) => match SESSIONS.with_borrow_mut(|all| unsafe { all.serve(request) }) {
            Ok(value) => json!({"value": value}),
            Err(error) => {
                json!({"error": error.to_string(), "kind": format!("{:?}", error.kind())})
            }
        },
        Err(error) => json!({"error": error.to_string(), "kind": "Argument"}),
    };
    set_reply(reply);
}

fn set_reply(text: impl ToString) {
    REPLY.set(CString::new(text.to_string()).unwrap_or_default());
}
