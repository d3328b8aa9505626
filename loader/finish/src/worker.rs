//! Runs compilers that are libraries.
//!
//! They cannot be stopped, so each call gets a thread that owns its inputs, and which the caller
//! may abandon. Their global destructors must not run under a compilation, so the process's exit
//! waits for the ones in progress.

use crate::Error;
use crate::job::Limits;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// Both compilers recurse deeply on unrolled loops.
const STACK_BYTES: usize = 64 << 20;
/// A compiler that hangs must not keep the process alive.
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(10);

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
/// The process that `RUNNING` counts for: a forked child has none of the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

extern "C" fn wait_for_compilers() {
    // Windows has ended the other threads by the time that a DLL's handlers run.
    if EXITING.swap(true, SeqCst) || OWNER.load(SeqCst) != std::process::id() {
        return;
    }
    let start = Instant::now();
    while RUNNING.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT_AT_EXIT {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Exit handlers run last to first, and a compiler registers destructors as it first needs
/// them. So ours is registered again around each of the first compilations, and while they run.
fn stay_first_at_exit() {
    static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);
    if cfg!(unix) && REGISTRATIONS.fetch_add(1, SeqCst) < 4096 {
        atexit(wait_for_compilers);
    }
}

pub(crate) fn run<T: Send + 'static>(
    tool: &str,
    limits: Limits,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let start = Instant::now();
    limits.check(tool, start)?;
    OWNER.store(std::process::id(), SeqCst);
    stay_first_at_exit();

    let (sender, receiver) = mpsc::channel();
    let builder = thread::Builder::new().name("migx-compile".into()).stack_size(STACK_BYTES);
    let spawned = builder.spawn(move || {
        RUNNING.fetch_add(1, SeqCst);
        let result = if EXITING.load(SeqCst) { Err(Error::Cancelled) } else { work() };
        stay_first_at_exit();
        RUNNING.fetch_sub(1, SeqCst);
        let _ = sender.send(result);
    });
    spawned
        .map_err(|error| Error::failed(tool, &format!("no thread could be started: {error}")))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(2)) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => limits.check(tool, start)?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::failed(tool, "its thread ended"));
            }
        }
        stay_first_at_exit();
    }
}
