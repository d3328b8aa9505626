//! The threads that share a launch's tasks.
//!
//! Each thread starts on a contiguous share, so that from kernel to kernel it meets the rows that
//! are already in its cache, and steals half of another share when its own is done. The caller
//! works too, and waits only for workers that have joined in. So a launch is never held up by a
//! worker that is asleep, or that a `fork` has left behind.

use super::rounding::DefaultMode;
use super::{Job, Scratch};
use crate::platform::{self, Instant, Worker};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// How long an idle worker watches for the next launch before it sleeps.
const WATCH: Duration = Duration::from_millis(1);
/// After this long, a waiting thread offers its core to others between looks.
const YIELD_AFTER: Duration = Duration::from_micros(50);
const SHUT_DOWN: u64 = u64::MAX;

pub(super) struct Pool {
    shared: Arc<Shared>,
    /// Held for the length of a launch. The workers start with the first one.
    workers: Mutex<Option<Workers>>,
}

struct Workers {
    threads: Vec<Worker>,
    process: u32,
}

#[repr(align(128))]
struct Shared {
    /// Counts up. It is odd while a launch is open to workers.
    state: AtomicU64,
    job: UnsafeCell<Option<Job>>,
    /// The caller's, then each worker's.
    participants: Box<[Participant]>,
}

// SAFETY: the job is written only under the pool's lock while the state is even and no participant is
// busy, and read only from a busy participant that has seen the state odd. It points to memory that
// outlives the launch.
unsafe impl Sync for Shared {}
// SAFETY: as for `Sync`.
unsafe impl Send for Shared {}

#[derive(Default)]
#[repr(align(128))]
struct Participant {
    /// The unclaimed tasks of this share: the first in the low half, the end in the high half.
    tasks: AtomicU64,
    busy: AtomicBool,
    asleep: AtomicBool,
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> Self {
        let participants = (0..threads).map(|_| Participant::default()).collect();
        let shared = Shared { state: AtomicU64::new(0), job: UnsafeCell::new(None), participants };
        Self { shared: Arc::new(shared), workers: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        self.shared.participants.len()
    }

    /// Runs every task of the job. `scratch` is the caller's, and is large enough.
    pub fn run(&self, job: Job, tasks: u64, scratch: &Scratch) {
        // While another context has the workers, this one proceeds on its own thread.
        let shareable = tasks > 1 && tasks <= u32::MAX.into() && self.threads() > 1;
        let Some(mut workers) = shareable.then(|| self.workers.try_lock().ok()).flatten() else {
            return (0..tasks).for_each(|task| job.run(task, scratch));
        };
        let workers = workers.get_or_insert_with(|| self.start());
        let Shared { state, participants, .. } = &*self.shared;

        // SAFETY: this thread holds the lock, and the last launch waited for every participant.
        unsafe { *self.shared.job.get() = Some(job) };
        let sharers = tasks.min(participants.len() as u64);
        for (participant, index) in participants.iter().zip(0..sharers) {
            // A thread keeps its tasks, whichever way they are counted.
            let index = if job.backwards_from.is_some() { sharers - 1 - index } else { index };
            let share = tasks * index / sharers..tasks * (index + 1) / sharers;
            participant.tasks.store(pack(share), Relaxed);
        }
        state.fetch_add(1, SeqCst);
        for (participant, worker) in participants[1..sharers as usize].iter().zip(&workers.threads)
        {
            if participant.asleep.load(SeqCst) && participant.asleep.swap(false, SeqCst) {
                worker.unpark();
            }
        }

        self.shared.work(0, job, scratch);
        state.fetch_add(1, SeqCst);
        for participant in &participants[1..] {
            while !spin_until(WATCH, || !participant.busy.load(SeqCst)) {
                // A `fork` may have come just as a late worker was looking in.
                if workers.process != platform::process() {
                    participant.busy.store(false, Relaxed);
                }
            }
        }
    }

    /// If the system refuses a thread, the others steal its share.
    fn start(&self) -> Workers {
        let threads = (1..self.threads()).map_while(|index| {
            let shared = self.shared.clone();
            Worker::start(move || shared.serve(index))
        });
        Workers { threads: threads.collect(), process: platform::process() }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let Some(workers) = crate::lock(&self.workers).take() else { return };
        if workers.process != platform::process() {
            // The child of a `fork` has the handles, but not the threads.
            return std::mem::forget(workers);
        }
        self.shared.state.store(SHUT_DOWN, SeqCst);
        workers.threads.iter().for_each(Worker::unpark);
        workers.threads.into_iter().for_each(Worker::join);
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let _mode = DefaultMode::enter();
        let participant = &self.participants[index];
        let mut scratch = Scratch::default();
        let mut served = 0;
        loop {
            served = self.next_launch(participant, served);
            if served == SHUT_DOWN {
                return;
            }
            // Either the caller sees this participant busy, or this thread sees the launch closed.
            participant.busy.store(true, SeqCst);
            if self.state.load(SeqCst) == served {
                // SAFETY: the launch is open, and its caller now waits for this participant.
                let job = unsafe { *self.job.get() };
                // A worker that gets no scratch memory leaves its share to the others.
                if let Some(job) = job.filter(|job| scratch.reserve(job.scratch_bytes).is_ok()) {
                    self.work(index, job, &scratch);
                }
            }
            participant.busy.store(false, Release);
        }
    }

    /// Waits for an odd state other than the one already served.
    fn next_launch(&self, participant: &Participant, served: u64) -> u64 {
        let mut state = served;
        let mut is_new = |ordering| {
            state = self.state.load(ordering);
            state != served && state % 2 == 1
        };
        while !spin_until(WATCH, || is_new(Acquire)) {
            participant.asleep.store(true, SeqCst);
            if !is_new(SeqCst) {
                thread::park();
            }
            participant.asleep.store(false, Relaxed);
        }
        state
    }

    /// Runs tasks until none is left to claim.
    fn work(&self, index: usize, job: Job, scratch: &Scratch) {
        let own = &self.participants[index];
        loop {
            while let Some(task) = own.take_first() {
                job.run(task, scratch);
            }
            let mut others =
                self.participants[index + 1..].iter().chain(&self.participants[..index]);
            match others.find_map(Participant::take_last_half) {
                Some(stolen) => own.tasks.store(pack(stolen), Relaxed),
                None => return,
            }
        }
    }
}

impl Participant {
    fn take_first(&self) -> Option<u64> {
        let rest = |packed| (!unpack(packed).is_empty()).then(|| packed + 1);
        self.tasks.fetch_update(Relaxed, Relaxed, rest).ok().map(|before| unpack(before).start)
    }

    fn take_last_half(&self) -> Option<Range<u64>> {
        let middle = |tasks: &Range<u64>| tasks.start + (tasks.end - tasks.start) / 2;
        let rest = |packed| {
            let tasks = unpack(packed);
            (!tasks.is_empty()).then(|| pack(tasks.start..middle(&tasks)))
        };
        let before = unpack(self.tasks.fetch_update(Relaxed, Relaxed, rest).ok()?);
        Some(middle(&before)..before.end)
    }
}

fn pack(tasks: Range<u64>) -> u64 {
    tasks.start | tasks.end << 32
}

fn unpack(packed: u64) -> Range<u64> {
    packed & u64::from(u32::MAX)..packed >> 32
}

/// Whether the condition came true within the limit.
fn spin_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > limit {
            return false;
        }
        if waited > YIELD_AFTER {
            thread::yield_now();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    unsafe extern "C" fn count(arguments: *const u64, _task: u64, _scratch: *mut u8) {
        // SAFETY: the test passes the address of its counter.
        unsafe { &*arguments.cast::<AtomicU64>() }.fetch_add(1, Relaxed);
    }

    #[test]
    fn a_participant_that_a_fork_left_busy_is_not_waited_for() {
        let pool = Pool::new(2);
        let tasks = AtomicU64::new(0);
        *crate::lock(&pool.workers) = Some(Workers { threads: Vec::new(), process: 0 });
        pool.shared.participants[1].busy.store(true, Relaxed);
        let entry = (count as *const ()).expose_provenance();
        let job = Job { entry, backwards_from: None, arguments: tasks.as_ptr(), scratch_bytes: 0 };
        pool.run(job, 10, &Scratch::default());
        assert_eq!(tasks.into_inner(), 10);
    }
}
