//! The thread that finishes recurring kernels. It exists only while it has work.

use super::KernelCompiler;
use super::cache::Slot;
use crate::{Error, ErrorKind, lock};
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

/// One kernel may fail by itself. This many in a row mean that the compiler is broken.
const MOST_FAILURES: u32 = 3;
/// A cancelled compiler ends within milliseconds. One that does not is left behind.
const LONGEST_STOP: Duration = Duration::from_millis(500);

pub(super) struct Background(Arc<Worker>);

struct Worker {
    compiler: Arc<KernelCompiler>,
    work: Mutex<Work>,
    ended: Condvar,
    given_up: AtomicBool,
}

#[derive(Default)]
struct Work {
    /// A slot that the cache has evicted is no longer wanted.
    queue: VecDeque<Weak<Slot>>,
    has_thread: bool,
    failures: u32,
}

impl Background {
    pub fn new(compiler: Arc<KernelCompiler>) -> Self {
        let (work, ended, given_up) = Default::default();
        Self(Arc::new(Worker { compiler, work, ended, given_up }))
    }

    pub fn has_given_up(&self) -> bool {
        self.0.given_up.load(Relaxed)
    }

    pub fn push(&self, slot: &Arc<Slot>) {
        let mut work = lock(&self.0.work);
        if work.queue.len() == work.queue.capacity() {
            work.queue.retain(|slot| slot.strong_count() > 0);
        }
        work.queue.push_back(Arc::downgrade(slot));
        if work.has_thread {
            return;
        }
        let worker = self.0.clone();
        match std::thread::Builder::new().name("migx-finish".into()).spawn(move || worker.serve()) {
            Ok(_) => work.has_thread = true,
            Err(error) => {
                let message = format!("cannot start a thread to finish kernels: {error}");
                self.0.give_up(&Error::new(ErrorKind::Compiler, message));
            }
        }
    }

    /// Cancels the work, and waits briefly, so that no compiler process is left running.
    pub fn stop(&self) {
        self.0.compiler.cancelled.store(true, Relaxed);
        let work = lock(&self.0.work);
        // A wait reads the clock, which the standard library lacks on WebAssembly.
        if work.has_thread {
            drop(self.0.ended.wait_timeout_while(work, LONGEST_STOP, |work| work.has_thread));
        }
    }
}

impl Worker {
    fn serve(&self) {
        lower_priority();
        if let Err(error) = self.compiler.check()
            && self.compiler.is_missing()
        {
            self.give_up(&error);
        }
        while let Some(slot) = self.next() {
            let code = self.compiler.compile(&slot.key);
            let mut work = lock(&self.work);
            work.failures = if code.is_ok() { 0 } else { work.failures + 1 };
            match &code {
                Err(_) if self.compiler.cancelled.load(Relaxed) => {}
                Err(error) if work.failures >= MOST_FAILURES => self.give_up(error),
                Err(error) => self.compiler.warn_of_failure(error),
                Ok(_) => {}
            }
            drop(work);
            slot.deliver(code.ok());
        }
    }

    /// The newest request first: if shapes drift faster than kernels compile, old ones are stale.
    fn next(&self) -> Option<Arc<Slot>> {
        loop {
            let mut work = lock(&self.work);
            if self.given_up.load(Relaxed) || self.compiler.cancelled.load(Relaxed) {
                work.queue.clear();
            }
            let Some(slot) = work.queue.pop_back() else {
                work.has_thread = false;
                self.ended.notify_all();
                return None;
            };
            drop(work);
            if let Some(slot) = slot.upgrade().filter(|slot| !slot.is_finished()) {
                return Some(slot);
            }
        }
    }

    fn give_up(&self, error: &Error) {
        self.compiler.warn_of_failure(error);
        self.given_up.store(true, Relaxed);
    }
}

/// Linux gives each thread its own nice value, which its threads and children inherit.
#[cfg(target_os = "linux")]
fn lower_priority() {
    // SAFETY: the call takes no pointer. If it is refused, the priority stays as it was.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) };
}

#[cfg(windows)]
fn lower_priority() {
    const LOWEST: i32 = -2;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentThread() -> isize;
        safe fn SetThreadPriority(thread: isize, priority: i32) -> i32;
    }
    SetThreadPriority(GetCurrentThread(), LOWEST);
}

#[cfg(not(any(target_os = "linux", windows)))]
fn lower_priority() {}
