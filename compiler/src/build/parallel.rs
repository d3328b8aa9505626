//! Work on several threads whose result does not depend on how many there are.

use crate::failure::Result;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The results in the order of the items, or the error of the first item that has one.
pub(crate) fn map<Item: Sync, Output: Send>(
    items: &[Item],
    threads: usize,
    work: impl Fn(&Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        loop {
            let position = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(position) else { return done };
            let result = work(item);
            if result.is_err() {
                next.fetch_max(items.len(), Relaxed);
            }
            done.push((position, result));
        }
    };
    let mut done = std::thread::scope(|scope| {
        // Compilers that run in this process expect a main thread's stack.
        let spawn =
            |_| std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (1..threads.min(items.len())).map_while(spawn).collect();
        let mut done = worker();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(position, _)| *position);
    done.into_iter().map(|(_, result)| result).collect()
}
