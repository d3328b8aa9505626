//! Shares start-up work among threads.

use crate::{Result, lock};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

/// How many threads the process may run at once, within its affinity mask and cgroup quota.
pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Calls `work` on up to this many threads, the caller's among them, and returns the first error.
///
/// The system may refuse a thread, so each call must go on until no work is left.
pub(crate) fn on_threads(threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    let first_error = Mutex::new(None);
    let work = || {
        if let Err(error) = work() {
            lock(&first_error).get_or_insert(error);
        }
    };
    let mut helpers = Helpers(Vec::new());
    for _ in 1..threads {
        // SAFETY: `helpers` joins the thread before its borrows end, also while unwinding.
        helpers.0.extend(unsafe { thread::Builder::new().spawn_unchecked(work) });
    }
    work();
    drop(helpers);
    lock(&first_error).take().map_or(Ok(()), Err)
}

/// Does the job of `thread::scope`, which gives a C program's main thread a handle that is never
/// freed, and that leak checkers then report.
struct Helpers(Vec<JoinHandle<()>>);

impl Drop for Helpers {
    fn drop(&mut self) {
        let panic = self.0.drain(..).fold(None, |panic, helper| helper.join().err().or(panic));
        if let Some(panic) = panic.filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}
