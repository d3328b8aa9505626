//! The CPU as a device. Its queue runs each command before it returns.

mod features;
mod memory;
mod pool;
mod rounding;

use crate::backend::{Address, Backend, Command, Fit, Function, Memory, Queue, Weights};
use crate::platform::{self, Instant};
use crate::{Bundle, Device, Error, Result, Stream};
use migx_format::{Program, Span, Target};
use pool::Pool;
use rounding::DefaultMode;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

const MOST_THREADS: usize = 4096;

/// The CPU targets that this machine runs, the best last.
pub fn cpu_targets() -> Vec<Target> {
    let levels = migx_format::CpuLevel::ALL.into_iter();
    let runs = |&level: &_| features::missing(level).is_empty() && features::is_granted(level);
    levels.filter(runs).map(Target::Cpu).collect()
}

pub(crate) fn open(threads: Option<usize>) -> Result<Arc<dyn Backend>> {
    match threads.unwrap_or_else(|| platform::fast_cores().min(MOST_THREADS)) {
        threads @ 1..=MOST_THREADS => Ok(Arc::new(Cpu { pool: Arc::new(Pool::new(threads)) })),
        threads => Err(Error::argument(format!(
            "found a count of {threads} threads, expected 1 to {MOST_THREADS}"
        ))),
    }
}

struct Cpu {
    pool: Arc<Pool>,
}

impl Backend for Cpu {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn name(&self) -> String {
        match self.pool.threads() {
            1 => format!("{}, 1 thread", features::brand()),
            threads => format!("{}, {threads} threads", features::brand()),
        }
    }

    fn target(&self) -> Target {
        Target::Cpu(features::best())
    }

    fn fit(&self, program: &Program) -> Result<Fit, String> {
        let Target::Cpu(level) = program.target else { return Err("it is not for a CPU".into()) };
        match features::missing(level).as_slice() {
            [] if features::is_granted(level) => Ok(Fit::Code),
            [] => Err("the system does not grant AMX to this process".into()),
            missing => Err(format!("this processor lacks {}", missing.join(", "))),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        memory::allocate(bytes)
    }

    fn place_weights(&self, bundle: &Bundle, _: &Program) -> Result<Box<dyn Weights>> {
        Ok(Box::new(MappedWeights(bundle.clone())))
    }

    fn upload(&self, pieces: &[(Address, &[u8])]) -> Result<()> {
        pieces.iter().for_each(|&(to, from)| copy(from.as_ptr(), to as *mut u8, from.len()));
        Ok(())
    }

    fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        copy(from as *const u8, to.as_mut_ptr(), to.len());
        Ok(())
    }

    fn load(&self, _name: &str, code: &[u8]) -> Result<Function> {
        platform::load(code)
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        let pool = self.pool.clone();
        let status = Arc::default();
        let (scratch, streak) = Default::default();
        Ok(Box::new(CpuQueue { pool, status, scratch, streak }))
    }
}

/// Kernels read the bundle in place.
struct MappedWeights(Bundle);

impl Weights for MappedWeights {
    fn address(&self, span: Span) -> Address {
        self.0.weights().as_ptr().expose_provenance() as Address + span.offset
    }
}

struct CpuQueue {
    pool: Arc<Pool>,
    /// Kernels write it through its address, so it lies apart from the borrowed queue.
    status: Arc<AtomicU32>,
    scratch: Scratch,
    streak: Streak,
}

/// The launches in a row of one kernel, apart from those of a single task.
#[derive(Default)]
struct Streak {
    entry: usize,
    launches: u64,
}

impl Streak {
    /// So many are the steps of a recurrent layer, which read the same weights each time.
    const RECURRENT: u64 = 16;

    /// Every other step goes backwards, so that it starts on the weights that are still in the cache.
    fn goes_backwards(&mut self, entry: usize, tasks: u64) -> bool {
        if tasks > 1 {
            let launches = if entry == self.entry { self.launches + 1 } else { 1 };
            *self = Self { entry, launches };
        }
        self.launches >= Self::RECURRENT && self.launches % 2 == 1
    }
}

impl Queue for CpuQueue {
    fn begin(&mut self, _stream: Option<Stream>) -> Result<()> {
        Ok(())
    }

    fn end(&mut self) {}

    fn status(&self) -> (Address, &AtomicU32) {
        (self.status.as_ptr().expose_provenance() as Address, &self.status)
    }

    fn submit(&mut self, commands: &[Command]) -> Result<()> {
        let _mode = DefaultMode::enter();
        for command in commands {
            match command {
                Command::Launch(call) => {
                    self.scratch.reserve(call.scratch_bytes)?;
                    let (entry, tasks) = (call.function.handle, call.grid[0]);
                    let job = Job {
                        entry,
                        backwards_from: self.streak.goes_backwards(entry, tasks).then(|| tasks - 1),
                        arguments: call.arguments.as_ptr(),
                        scratch_bytes: call.scratch_bytes,
                    };
                    self.pool.run(job, tasks, &self.scratch);
                }
                &Command::Copy { from, to, bytes } => copy(from as *const u8, to as *mut u8, bytes),
            }
        }
        Ok(())
    }

    fn time(&mut self, commands: &[Command], durations: &mut Vec<Duration>) -> Result<()> {
        for command in commands.chunks(1) {
            let start = Instant::now();
            self.submit(command)?;
            durations.push(start.elapsed());
        }
        Ok(())
    }

    fn upload(&mut self, from: &[u8], to: Address) -> Result<()> {
        copy(from.as_ptr(), to as *mut u8, from.len());
        Ok(())
    }

    fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        copy(from as *const u8, to.as_mut_ptr(), to.len());
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}

fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: a backend is given only addresses of live memory that is long enough.
    unsafe { std::ptr::copy(from, to, bytes) }
}

/// What a thread needs to run the tasks of one launch, for as long as that launch lasts.
#[derive(Clone, Copy)]
struct Job {
    entry: usize,
    /// The last task, if they are taken from there to the first.
    backwards_from: Option<u64>,
    arguments: *const u64,
    scratch_bytes: usize,
}

impl Job {
    fn run(self, turn: u64, scratch: &Scratch) {
        let task = self.backwards_from.map_or(turn, |last| last - turn);
        // SAFETY: the entry is loaded code, which the caller of `Session::new` trusts to stay
        // within its arguments and its scratch memory.
        unsafe { platform::call(self.entry, self.arguments, task, scratch.address()) }
    }
}

/// One thread's scratch memory. It only grows.
#[derive(Default)]
struct Scratch(Option<Memory>);

impl Scratch {
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.0.as_ref().is_none_or(|memory| memory.bytes < bytes) {
            self.0 = None;
            self.0 = Some(memory::allocate(bytes.saturating_add(bytes / 4))?);
        }
        Ok(())
    }

    fn address(&self) -> *mut u8 {
        self.0.as_ref().map_or(0, |memory| memory.address) as *mut u8
    }
}
