//! Shares start-up work among threads.

use crate::{Result, lock};
use std::sync::Mutex;
use std::thread;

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
    thread::scope(|scope| {
        for _ in 1..threads {
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    lock(&first_error).take().map_or(Ok(()), Err)
}
