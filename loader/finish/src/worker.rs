//! Runs compilers that are libraries.
//!
//! They cannot be killed, so each call gets a thread that owns its inputs, and which the caller
//! may abandon.

use crate::job::Limits;
use crate::{Error, exit};
use migx_libraries::{Kind, Library, Search};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Both compilers recurse deeply on unrolled loops.
const STACK_BYTES: usize = 64 << 20;
const POLLING_INTERVAL: Duration = Duration::from_millis(2);

/// Tells a compiler that asks whether its work is still wanted.
#[derive(Default)]
pub(crate) struct Abandoned(AtomicBool);

impl Abandoned {
    /// Once true, it stays true.
    pub(crate) fn is_set(&self) -> bool {
        let exiting = exit::has_begun();
        self.0.fetch_or(exiting, Relaxed) || exiting
    }
}

/// Opens a compiler's library. Its initialisers need the same care as a compilation.
pub(crate) fn open<T: Send + 'static>(
    kind: Kind,
    search: &Search,
    limits: Limits,
    accept: impl FnMut(&Library) -> Result<T, String> + Send + 'static,
) -> Result<(Library, T), Error> {
    let search = search.clone();
    run(&kind.to_string(), limits, move |_| {
        Library::open(kind, &search, accept).map_err(|error| Error::Missing(error.to_string()))
    })
}

pub(crate) fn run<T: Send + 'static>(
    tool: &str,
    limits: Limits,
    work: impl FnOnce(&Abandoned) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let start = Instant::now();
    limits.check(tool, start)?;
    let delay = exit::Delay::new().ok_or(Error::Cancelled)?;
    let abandoned = Arc::new(Abandoned::default());
    // A channel would do, but each type of channel adds 20 KB to the library.
    let mailbox = Arc::new((Mutex::new(None), Condvar::new()));
    let task = {
        let abandoned = Arc::clone(&abandoned);
        let mailbox = Arc::clone(&mailbox);
        Box::new(move || {
            let result = work(&abandoned);
            *mailbox.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
            mailbox.1.notify_one();
            drop(delay);
        })
    };
    spawn(task)
        .map_err(|error| Error::failed(tool, &format!("no thread could be started: {error}")))?;
    loop {
        let has_ended = Arc::strong_count(&mailbox) == 1;
        let slot = mailbox.0.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = mailbox.1.wait_timeout_while(slot, POLLING_INTERVAL, |slot| slot.is_none());
        let result = waited.unwrap_or_else(PoisonError::into_inner).0.take();
        match result {
            Some(_) if abandoned.is_set() => return Err(Error::Cancelled),
            Some(result) => return result,
            None if has_ended => return Err(Error::failed(tool, "its thread ended")),
            None => exit::renew_handler(),
        }
        limits.check(tool, start).inspect_err(|_| abandoned.0.store(true, Relaxed))?;
    }
}

/// Not generic, so that the library holds this code once.
fn spawn(task: Box<dyn FnOnce() + Send>) -> std::io::Result<()> {
    thread::Builder::new().name("migx-compile".into()).stack_size(STACK_BYTES).spawn(task).map(drop)
}
