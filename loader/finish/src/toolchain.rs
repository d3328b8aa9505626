//! The compiler that serves a target on this machine.

use crate::compiler::Compiler;
use crate::job::Limits;
use crate::process::Executable;
use crate::{Code, Error, Job, Key, cc, exit, hip_clang, hiprtc, nvrtc};
use migx_format::Target;
use migx_libraries::{Kind, Library, Search};
use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A compiler that takes longer to say its version has hung.
const LONGEST_PROBE: Duration = Duration::from_secs(30);

/// A compiler for one target. It is cheap to clone, and compiles on many threads at once.
#[derive(Clone)]
pub struct Toolchain {
    target: Target,
    compiler: Arc<Compiler>,
}

/// Libraries are never unloaded, so each is looked for and probed once in a process.
static LIBRARIES: Mutex<Vec<(Search, Toolchain)>> = Mutex::new(Vec::new());

impl Toolchain {
    /// Finds the compiler and asks its version. No device is needed or touched.
    pub fn find(target: &Target, search: &Search) -> Result<Self, Error> {
        Self::find_within(target, search, LONGEST_PROBE, &AtomicBool::new(false))
    }

    /// As [`find`](Self::find), under the limits that a [`Job`] can have.
    pub fn find_within(
        target: &Target,
        search: &Search,
        timeout: Duration,
        cancelled: &AtomicBool,
    ) -> Result<Self, Error> {
        let limits = Limits { timeout: timeout.min(LONGEST_PROBE), cancelled: Some(cancelled) };
        let libraries = || LIBRARIES.lock().unwrap_or_else(PoisonError::into_inner);
        let same =
            |(earlier, found): &&(Search, Self)| earlier == search && found.target == *target;
        if let Some((_, toolchain)) = libraries().iter().find(same) {
            return Ok(toolchain.clone());
        }
        let compiler = match target {
            Target::Cpu(_) if search.forbid_processes => {
                return Err(Error::Missing(
                    "CPU kernels are compiled by a `cc` process, which the application has not \
                     allowed"
                        .to_owned(),
                ));
            }
            Target::Cpu(level) => cc::find(*level, search, limits)?,
            Target::Cuda(capability) => {
                exit::starting(|| nvrtc::find(*capability, search, limits))?
            }
            Target::Hip(chip) => find_for_hip(chip, search, limits)?,
        };
        let toolchain = Self { target: target.clone(), compiler: Arc::new(compiler) };
        if toolchain.library().is_some() {
            libraries().push((search.clone(), toolchain.clone()));
        }
        Ok(toolchain)
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The tool's name and exact version, such as `NVRTC 13.0.88`. It holds no path, so it is
    /// the same on every machine that has the tool.
    pub fn identity(&self) -> &str {
        &self.compiler.identity
    }

    /// The program or library.
    pub fn path(&self) -> &Path {
        &self.compiler.path
    }

    /// How the compiler was found, if it is a library.
    pub fn library(&self) -> Option<&Library> {
        self.compiler.library.as_ref()
    }

    /// The least driver version that loads its code, as the driver reports it; 0 for any.
    pub fn least_driver(&self) -> u32 {
        self.compiler.least_driver
    }

    /// A hash of all that decides the result of a job.
    pub fn key(&self, job: &Job) -> Key {
        let Job { entry, source, options, limits: _ } = job;
        // The flags name the target.
        let head = [env!("MIGX_FINISH_IDENTITY"), self.identity(), entry, source];
        Key::of(head.into_iter().chain(self.arguments(options)).map(str::as_bytes))
    }

    /// The same job and tool give the same bytes.
    pub fn compile(&self, job: &Job) -> Result<Code, Error> {
        (self.compiler.compile)(job, &self.arguments(job.options))
    }

    fn arguments<'a>(&'a self, options: &'a [String]) -> Vec<&'a str> {
        self.compiler.flags.iter().chain(options).map(String::as_str).collect()
    }
}

impl fmt::Debug for Toolchain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.identity(), self.path().display())
    }
}

/// The tool that a variable names, else the pinned clang, else hiprtc, else clang.
fn find_for_hip(chip: &str, search: &Search, limits: Limits) -> Result<Compiler, Error> {
    let number = chip.strip_prefix("gfx").unwrap_or_default();
    if !(3..=4).contains(&number.len()) || !number.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(Error::Missing(format!(
            "{chip:?} is no AMD chip; expected a name like gfx942"
        )));
    }
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let clang = || hip_clang::find(chip, search, limits);
    let is_pinned = Executable::pinned().is_some() && !is_set(Kind::Hiprtc.variable());
    if (is_set(hip_clang::VARIABLE) || is_pinned) && !search.forbid_processes {
        return clang();
    }
    match exit::starting(|| hiprtc::find(chip, search, limits)) {
        Ok(hiprtc) => Ok(hiprtc),
        Err(error @ Error::Cancelled) => Err(error),
        Err(error) if search.forbid_processes || is_set(Kind::Hiprtc.variable()) => Err(error),
        Err(first) => {
            clang().map_err(|second: Error| Error::Missing(format!("{first}. Also, {second}")))
        }
    }
}
