//! The state behind both drivers, and what every call goes through.

use crate::graphs::Graph;
use crate::launches::Module;
use crate::memory::Allocation;
use crate::sources::Sources;
use crate::streams::{Event, Stream};
use crate::{COMPLAINT, Chip};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// An error code. CUDA and HIP agree on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub i32);

impl Code {
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NOT_INITIALIZED: Self = Self(3);
    pub const NO_DEVICE: Self = Self(100);
    pub const INVALID_DEVICE: Self = Self(101);
    pub const INVALID_IMAGE: Self = Self(200);
    pub const INVALID_CONTEXT: Self = Self(201);
    pub const NO_BINARY_FOR_GPU: Self = Self(209);
    pub const UNSUPPORTED_PTX_VERSION: Self = Self(222);
    pub const INVALID_HANDLE: Self = Self(400);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    pub const OUT_OF_RESOURCES: Self = Self(701);
    pub const LAUNCH_FAILED: Self = Self(719);
}

/// A code, with the reason if the caller is to blame.
pub(crate) struct Error(pub Code, pub Option<String>);

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self(code, None)
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// Where a call puts a result.
pub(crate) type Out<'a, T> = Option<&'a mut T>;

/// Names an object. Numbers are never used twice, so that use after free is always seen.
pub(crate) type Handle = usize;

pub(crate) fn misuse(code: Code, reason: impl Into<String>) -> Error {
    Error(code, Some(reason.into()))
}

pub(crate) fn require(condition: bool, reason: impl FnOnce() -> String) -> Result {
    if condition { Ok(()) } else { Err(misuse(Code::INVALID_VALUE, reason())) }
}

pub(crate) fn give<T>(out: Out<T>, value: T) -> Result {
    *out.ok_or_else(|| misuse(Code::INVALID_VALUE, "the pointer for a result is null"))? = value;
    Ok(())
}

/// The live objects of one kind.
pub(crate) struct Table<T> {
    kind: &'static str,
    next: Handle,
    pub live: BTreeMap<Handle, T>,
}

impl<T> Table<T> {
    fn new(kind: &'static str, number: usize) -> Self {
        Self { kind, next: number << 32, live: BTreeMap::new() }
    }

    pub fn add(&mut self, object: T) -> Handle {
        self.next += 16;
        self.live.insert(self.next, object);
        self.next
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        let kind = self.kind;
        self.live.get_mut(&handle).ok_or_else(|| {
            misuse(Code::INVALID_HANDLE, format!("{handle:#x} is not a live {kind}"))
        })
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get(handle)?;
        Ok(self.live.remove(&handle).unwrap())
    }

    fn census(&self) -> (&'static str, usize) {
        (self.kind, self.live.len())
    }
}

pub(crate) struct Driver {
    pub chip: Chip,
    pub is_initialized: bool,
    /// For each device, how often its primary context has been retained.
    pub retained: Vec<usize>,
    pub allocations: BTreeMap<usize, Allocation>,
    pub modules: Table<Module>,
    pub streams: Table<Stream>,
    pub default_stream: Stream,
    pub events: Table<Event>,
    pub graphs: Table<Graph>,
    pub executables: Table<Graph>,
    pub sources: Sources,
    /// A kernel's failure, which every later wait reports.
    pub sticky: Option<Code>,
    calls: HashMap<&'static str, u64>,
}

pub(crate) fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(format!("MIGX_DOUBLE_{name}")).ok()?.parse().ok()
}

pub(crate) fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "{COMPLAINT} {text}");
}

pub(crate) fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
        // SAFETY: the C library runs the function at exit, or before this library is unloaded.
        unsafe { libc::atexit(report_leaks) };
        Mutex::new(Driver {
            chip: Chip::named(&setting::<String>("CHIP").expect("MIGX_DOUBLE_CHIP")),
            is_initialized: false,
            retained: vec![0; setting("DEVICES").unwrap_or(1)],
            allocations: BTreeMap::new(),
            modules: Table::new("module", 1),
            streams: Table::new("stream", 2),
            default_stream: Stream::default(),
            events: Table::new("event", 3),
            graphs: Table::new("graph", 4),
            executables: Table::new("executable graph", 5),
            sources: Sources::default(),
            sticky: None,
            calls: HashMap::new(),
        })
    });
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn report_leaks() {
    let driver = driver();
    let census = [
        ("allocation", driver.allocations.len()),
        driver.modules.census(),
        driver.streams.census(),
        driver.events.census(),
        driver.graphs.census(),
        driver.executables.census(),
    ];
    for (kind, count) in census.into_iter().filter(|(_, count)| *count > 0) {
        complain(&format!("leak: {count} of the kind \"{kind}\""));
    }
}

/// What a function needs before it may be called.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Needs {
    Nothing,
    Initialization,
    Context,
    /// A context; and it frees something, which it does even when told to fail.
    ContextToFree,
}

impl Driver {
    /// Runs one call of the interface, and gives its status.
    pub fn call(name: &'static str, needs: Needs, body: impl FnOnce(&mut Self) -> Result) -> i32 {
        let mut driver = driver();
        let result = match driver.planned_failure(name) {
            Some(code) => {
                if needs == Needs::ContextToFree {
                    let _ = body(&mut driver);
                }
                Err(code.into())
            }
            None => driver.check_ready(name, needs).and_then(|()| body(&mut driver)),
        };
        let Err(Error(Code(status), reason)) = result else { return 0 };
        if let Some(reason) = reason {
            complain(&format!("{name}: {reason}"));
        }
        status
    }

    /// Logs the call, and looks it up in `MIGX_DOUBLE_FAIL`, which is `FUNCTION:NUMBER:CODE`.
    fn planned_failure(&mut self, name: &'static str) -> Option<Code> {
        if let Some(path) = setting::<String>("LOG") {
            let log = std::fs::File::options().append(true).create(true).open(path);
            let _ = log.and_then(|mut log| log.write_all(format!("{name}\n").as_bytes()));
        }
        let plan = setting::<String>("FAIL")?;
        let [function, number, code] = plan.split(':').collect::<Vec<_>>().try_into().ok()?;
        let calls = self.calls.entry(name).or_default();
        *calls += 1;
        (function == name && number.parse() == Ok(*calls)).then_some(Code(code.parse().ok()?))
    }

    fn check_ready(&mut self, name: &str, needs: Needs) -> Result {
        let is_own = name.starts_with("cu") == self.chip.is_nvidia();
        if needs == Needs::Nothing && is_own {
            return Ok(());
        }
        if !is_own || self.retained.is_empty() {
            return Err(Code::NO_DEVICE.into());
        }
        // HIP starts itself, and always has a current device.
        if self.chip.is_nvidia() && !self.is_initialized {
            return Err(misuse(Code::NOT_INITIALIZED, "cuInit has not been called"));
        }
        if needs >= Needs::Context {
            self.current_device()?;
        }
        Ok(())
    }
}
