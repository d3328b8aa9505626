//! Keeps the process's exit from running a compiler library's destructors under a compilation.
//!
//! Exit handlers run last to first, and a compiler registers destructors whenever it first needs
//! a global. Only the exiting thread's own destructors are sure to come before them all. So the
//! main thread gets one that waits. Threads that use a session get one that waits while a library
//! starts, which is when most destructors appear. For the rest, a handler is registered again and
//! again, which leaves a gap of milliseconds.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// A compiler that hangs must not keep the process alive.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Each costs 32 bytes for good.
const MOST_HANDLERS: usize = if cfg!(windows) { 1 } else { 4096 };

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static STARTING: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
/// The process that `RUNNING` counts for: a forked child has none of the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// While one exists, an exit waits.
pub(crate) struct Delay(());

impl Delay {
    /// `None` once the process is exiting.
    pub(crate) fn new() -> Option<Self> {
        OWNER.store(std::process::id(), SeqCst);
        RUNNING.fetch_add(1, SeqCst);
        renew_handler();
        Some(Self(())).filter(|_| !has_begun())
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        renew_handler();
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// Runs the search for a library and its first compilation, for which watched threads wait.
pub(crate) fn starting<T>(start: impl FnOnce() -> T) -> T {
    OWNER.store(std::process::id(), SeqCst);
    STARTING.fetch_add(1, SeqCst);
    let started = start();
    STARTING.fetch_sub(1, SeqCst);
    started
}

/// Makes an exit from the calling thread safe while another thread starts a compiler library.
///
/// A thread's destructors cannot tell an exit from the thread's own end, so that waits too.
#[cfg_attr(
    target_os = "android",
    allow(clippy::missing_const_for_thread_local, reason = "it overlooks the `const` there")
)]
pub fn watch_this_thread() {
    struct Watch;

    impl Drop for Watch {
        fn drop(&mut self) {
            wait_for(&STARTING);
            // On an exit this runs next, and keeps any library from starting.
            renew_handler();
        }
    }

    thread_local!(static WATCH: Watch = const { Watch });
    // Windows runs these destructors under the lock that loading a library needs.
    if cfg!(unix) {
        let _ = WATCH.try_with(|_| {});
    }
}

pub(crate) fn has_begun() -> bool {
    EXITING.load(SeqCst)
}

pub(crate) fn renew_handler() {
    static HANDLERS: AtomicUsize = AtomicUsize::new(0);
    if !has_begun() && HANDLERS.fetch_add(1, SeqCst) < MOST_HANDLERS {
        atexit(wait_for_compilers);
    }
}

extern "C" fn wait_for_compilers() {
    if EXITING.swap(true, SeqCst) || threads_are_gone() {
        return;
    }
    wait_for(&RUNNING);
    // Whatever is left has hung, and is not waited for twice.
    OWNER.store(0, SeqCst);
}

fn wait_for(count: &AtomicUsize) {
    let start = Instant::now();
    let is_owner = OWNER.load(SeqCst) == std::process::id();
    while is_owner && count.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT {
        thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(unix)]
fn threads_are_gone() -> bool {
    false
}

/// Windows ends the other threads before it runs a DLL's handlers.
#[cfg(windows)]
fn threads_are_gone() -> bool {
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

#[cfg(target_os = "linux")]
mod main_thread {
    use super::{EXITING, SeqCst, atexit, wait_for_compilers};

    struct Watch;

    impl Drop for Watch {
        fn drop(&mut self) {
            wait_for_compilers();
            // After `pthread_exit` the process goes on without its main thread. On a real exit,
            // this handler is the next thing to run.
            atexit(wait_for_compilers);
            EXITING.store(false, SeqCst);
        }
    }

    extern "C" fn watch() {
        thread_local!(static WATCH: Watch = const { Watch });
        // SAFETY: the call takes no arguments and cannot fail.
        if unsafe { libc::syscall(libc::SYS_gettid) } == std::process::id().into() {
            WATCH.with(|_| {});
        }
    }

    /// Sessions may never be used on the main thread, but programs and libraries start there.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static AT_START: extern "C" fn() = watch;
}
