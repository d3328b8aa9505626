//! Turns keys into code objects. It touches no device, so any thread may own it.

use super::tools::Tools;
use crate::{Bundle, Error, ErrorKind, Finish, Options, Result, lock, parallel};
use migx_format::{Kernel, KernelKey, Target};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) struct KernelCompiler {
    bundle: Bundle,
    program: usize,
    pub(super) tools: Tools,
    never: bool,
    pub(super) cancelled: AtomicBool,
    pub(super) compiled: AtomicU64,
    pub(super) cache_hits: AtomicU64,
    warned_of_failure: AtomicBool,
    warned_of_store: AtomicBool,
    /// Kept for a caller's thread to deliver, so that no callback outlives the session.
    warnings: Mutex<Vec<String>>,
}

/// Where a code object came from.
pub(super) enum CodeOrigin {
    Store,
    Compiled,
    /// Compiled, but the store refused it for this reason.
    NotStored(String),
}

impl KernelCompiler {
    /// Looks for no tool yet.
    pub fn new(bundle: &Bundle, program: usize, target: Target, options: &Options) -> Self {
        Self {
            bundle: bundle.clone(),
            program,
            tools: Tools::new(target, options),
            never: options.finish == Finish::Never,
            cancelled: AtomicBool::new(false),
            compiled: AtomicU64::new(0),
            cache_hits: AtomicU64::new(0),
            warned_of_failure: AtomicBool::new(false),
            warned_of_store: AtomicBool::new(false),
            warnings: Mutex::new(Vec::new()),
        }
    }

    /// Whether the application has ruled out every compiler, which deserves no warning.
    pub(super) fn is_allowed(&self) -> bool {
        self.tools.are_allowed()
    }

    /// Finds the tool.
    pub fn check(&self) -> Result<()> {
        self.least_driver().map(drop).map_err(|reason| Error::new(ErrorKind::Compiler, reason))
    }

    /// Finds the tool, and gives the least version of the driver that loads its code.
    pub fn least_driver(&self) -> Result<u32, String> {
        if self.never {
            return Err("finishing is set to never".into());
        }
        self.tools.least_driver(&self.cancelled)
    }

    /// Whether the search for the tool came to its end, uncancelled, and found none.
    pub(super) fn is_missing(&self) -> bool {
        self.tools.are_missing()
    }

    /// A key without sizes gives the generic form.
    pub(super) fn compile(&self, key: &KernelKey) -> Result<Vec<u8>> {
        let program = &self.bundle.entry().programs[self.program];
        let kernel = &program.kernels[key.kernel as usize];
        let template = self.bundle.source(&kernel.source);
        let macros = kernel.size_macros.iter().zip(&key.sizes);
        let (macros, sizes): (Vec<_>, Vec<_>) =
            macros.filter_map(|(item, size)| Some((item.clone(), (*size)?))).unzip();
        let source = Kernel::finished_source(&macros, &sizes, &template);
        let compiled = self.tools.compile(&kernel.name, &source, &program.options, &self.cancelled);
        let (code, origin) = compiled.map_err(|reason| {
            let message = format!("cannot finish kernel {}: {reason}", kernel.name);
            Error::new(ErrorKind::Compiler, message)
        })?;
        let counter =
            if matches!(origin, CodeOrigin::Store) { &self.cache_hits } else { &self.compiled };
        counter.fetch_add(1, Relaxed);
        if let CodeOrigin::NotStored(reason) = origin {
            self.warn_once(&self.warned_of_store, reason);
        }
        Ok(code)
    }

    /// Compiles on all cores, and stops at the first failure.
    pub fn compile_all(&self, keys: &[&KernelKey]) -> Result<Vec<Vec<u8>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.check().map_err(|error| {
            let advice = "The lazy and never modes run without a compiler";
            Error::new(ErrorKind::Compiler, format!("cannot finish kernels: {error}. {advice}"))
        })?;
        let mut results = vec![Vec::new(); keys.len()];
        let jobs = Mutex::new(keys.iter().zip(&mut results));
        let next = || lock(&jobs).next();
        parallel::on_threads(parallel::cores().min(keys.len()), &|| {
            while let Some((key, result)) = next() {
                *result = self.compile(key).inspect_err(|_| lock(&jobs).by_ref().for_each(drop))?;
            }
            Ok(())
        })?;
        Ok(results)
    }

    pub(super) fn warn_of_failure(&self, error: &Error) {
        let warning = format!("generic kernels stay in use, which costs only speed: {error}");
        self.warn_once(&self.warned_of_failure, warning);
    }

    pub(super) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    fn warn_once(&self, warned: &AtomicBool, warning: String) {
        if !warned.swap(true, Relaxed) {
            lock(&self.warnings).push(warning);
        }
    }
}
