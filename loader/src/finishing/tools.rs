//! The machine's compiler and the disk store, through `migx-finish`.

use super::compiler::CodeOrigin;
use crate::Options;
use migx_finish::{Code, Error, Job, Search, Store, Toolchain};
use migx_format::Target;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

const MOST_STORED_BYTES: u64 = 256 << 20;
/// Trimming lists the whole store, so it comes before a session's first entry and then seldom.
const ENTRIES_PER_TRIM: u32 = 256;

pub(super) struct Tools {
    target: Target,
    search: Search,
    timeout: Duration,
    toolchain: OnceLock<Result<Toolchain, Error>>,
    store: Option<Store>,
    entries_added: AtomicU32,
}

impl Tools {
    pub fn new(target: Target, options: &Options) -> Self {
        Self {
            target,
            search: options.search(),
            timeout: options.compiler_timeout,
            toolchain: OnceLock::new(),
            store: options.cache_dir.as_ref().map(Store::new),
            entries_added: AtomicU32::new(0),
        }
    }

    pub fn are_allowed(&self) -> bool {
        !(self.target.is_cpu() && self.search.forbid_processes)
    }

    /// Lets the calling thread exit the process while another one starts the compiler.
    pub fn watch_this_thread(&self) {
        if !self.target.is_cpu() && self.toolchain.get().is_none() {
            migx_finish::watch_this_thread();
        }
    }

    pub fn are_missing(&self) -> bool {
        matches!(self.toolchain.get(), Some(Err(error)) if !matches!(error, Error::Cancelled))
    }

    pub fn least_driver(&self, cancelled: &AtomicBool) -> Result<u32, String> {
        self.toolchain(cancelled).map(Toolchain::least_driver)
    }

    pub fn compile(
        &self,
        entry: &str,
        source: &str,
        options: &[String],
        cancelled: &AtomicBool,
    ) -> Result<(Vec<u8>, CodeOrigin), String> {
        let toolchain = self.toolchain(cancelled)?;
        let job = Job::new(entry, source, options).timeout(self.timeout).cancelled_by(cancelled);
        let compile = || toolchain.compile(&job).map_err(|error| error.to_string());
        let Some(store) = &self.store else { return Ok((compile()?.object, CodeOrigin::Compiled)) };
        let key = toolchain.key(&job);
        if let Some(code) = store.get(&key).and_then(|bytes| Code::from_bytes(&bytes)) {
            return Ok((code.object, CodeOrigin::Store));
        }
        let code = compile()?;
        if self.entries_added.fetch_add(1, Ordering::Relaxed).is_multiple_of(ENTRIES_PER_TRIM) {
            store.trim(MOST_STORED_BYTES);
        }
        let origin = match store.put(&key, &code.to_bytes()) {
            Ok(()) => CodeOrigin::Compiled,
            Err(error) => CodeOrigin::NotStored(format!(
                "finished kernels cannot be kept in {}, so the next process compiles them \
                 again: {error}",
                store.folder().display()
            )),
        };
        Ok((code.object, origin))
    }

    fn toolchain(&self, cancelled: &AtomicBool) -> Result<&Toolchain, String> {
        let find = || {
            if !self.are_allowed() {
                let reason = "CPU kernels need a `cc` process; set `allow_compiler_process`";
                return Err(Error::Missing(reason.into()));
            }
            Toolchain::find_within(&self.target, &self.search, self.timeout, cancelled)
        };
        self.toolchain.get_or_init(find).as_ref().map_err(Error::to_string)
    }
}
