//! WebAssembly, whose host is `loader/web/src/host.ts`.
//!
//! A module cannot make code, so the host instantiates each kernel, on each thread that calls it.

use crate::backend::Function;
use crate::{Error, ErrorKind, Result};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn milliseconds() -> f64;
    safe fn random_word() -> u32;
    pub(crate) safe fn has_relaxed_simd() -> bool;
    /// Starts a thread that calls `migx_serve`, and says whether it could.
    fn start_worker(work: *mut c_void) -> bool;
    /// Says whether the code is a valid kernel.
    fn load_kernel(kernel: u32, code: *const u8, bytes: usize) -> bool;
    safe fn unload_kernel(kernel: u32);
    fn call_kernel(
        kernel: u32,
        code: *const u8,
        bytes: usize,
        arguments: *const u64,
        task: u64,
        scratch: *mut u8,
    );
}

#[derive(Clone, Copy)]
pub(crate) struct Instant(f64);

impl Instant {
    pub fn now() -> Self {
        Self(milliseconds())
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_secs_f64((milliseconds() - self.0).max(0.0) / 1e3)
    }
}

/// Nothing forks here.
pub(crate) fn process() -> u32 {
    0
}

pub(crate) fn entropy() -> u64 {
    u64::from(random_word()) << 32 | u64::from(random_word())
}

/// The host always says how many threads it wants.
pub(crate) fn fast_cores() -> usize {
    1
}

type Work = Box<dyn FnOnce() + Send>;

/// A thread of the pool. A browser starts it only once the caller has returned to its event loop.
pub(crate) struct Worker(Arc<OnceLock<Thread>>);

impl Worker {
    pub fn start(serve: impl FnOnce() + Send + 'static) -> Option<Self> {
        let thread = Arc::new(OnceLock::new());
        let own = Arc::clone(&thread);
        let work: Work = Box::new(move || {
            own.get_or_init(thread::current);
            serve();
        });
        let work = Box::into_raw(Box::new(work));
        // SAFETY: the host passes the pointer to `migx_serve` once, or else it is still ours.
        unsafe {
            if !start_worker(work.cast()) {
                drop(Box::from_raw(work));
                return None;
            }
        }
        Some(Self(thread))
    }

    /// One that has not started will look at the pool's state before it first parks.
    pub fn unpark(&self) {
        self.0.get().inspect(|thread| thread.unpark());
    }

    /// A page's main thread may not wait. The worker holds all that it still uses.
    pub fn join(self) {}
}

#[unsafe(no_mangle)]
unsafe extern "C" fn migx_serve(work: *mut Work) {
    // SAFETY: the host passes what `start_worker` was given, once.
    let work = unsafe { Box::from_raw(work) };
    work();
}

/// The code stays in the bundle, which outlives its sessions' kernels.
struct Kernel {
    /// Never reused, since each thread remembers its instances by it.
    number: u32,
    address: usize,
    bytes: usize,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        unload_kernel(self.number);
    }
}

pub(crate) fn load(code: &[u8]) -> Result<Function> {
    static LOADED: AtomicU32 = AtomicU32::new(0);
    let number = LOADED.fetch_add(1, Relaxed);
    // SAFETY: the host reads only these bytes.
    if !unsafe { load_kernel(number, code.as_ptr(), code.len()) } {
        return Err(Error::new(ErrorKind::Device, "this JavaScript engine refuses a kernel"));
    }
    let address = code.as_ptr().expose_provenance();
    let kernel = Arc::new(Kernel { number, address, bytes: code.len() });
    Ok(Function { handle: Arc::as_ptr(&kernel).expose_provenance(), _owner: Box::new(kernel) })
}

/// # Safety
///
/// The handle is that of a kernel that is still loaded, and the rest is what that kernel expects.
pub(crate) unsafe fn call(handle: usize, arguments: *const u64, task: u64, scratch: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        let Kernel { number, address, bytes } = *(handle as *const Kernel);
        call_kernel(number, address as *const u8, bytes, arguments, task, scratch);
    }
}
