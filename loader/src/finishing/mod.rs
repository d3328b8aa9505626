//! Compiles kernels for the sizes that a session meets, the same way on every device.
//!
//! A shape [launches](Kernels::unlisted_keys) some kernels, each keyed by only the sizes that it uses. The session
//! has one [slot](cache::Slot) for each key. A context keeps the slots of each remembered shape
//! in a [`Finishing`], which it advances before a run until nothing more is awaited.

mod background;
mod cache;
mod compiler;
mod tools;

pub(crate) use compiler::KernelCompiler;

use crate::backend::Function;
use crate::kernels::Kernels;
use crate::{Counters, Finish, Options, Result, WarningHandler, lock};
use background::Background;
use cache::{Slot, SlotCache, Stage};
use migx_format::KernelKey;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// How far the kernels of one shape have come.
#[derive(Default)]
pub(crate) struct Finishing {
    awaited: Vec<Arc<Slot>>,
    /// Holding a slot keeps it in the session's cache.
    ready: HashMap<KernelKey, (Arc<Function>, Arc<Slot>)>,
}

impl Finishing {
    pub fn function(&self, key: &KernelKey) -> Option<Arc<Function>> {
        self.ready.get(key).map(|(function, _)| function.clone())
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn is_settled(&self) -> bool {
        self.awaited.is_empty()
    }
}

pub(crate) struct Finisher {
    mode: Finish,
    compiler: Arc<KernelCompiler>,
    background: Background,
    cache: Mutex<SlotCache>,
    /// Held while a caller compiles, so that threads that meet one shape compile it once.
    compiling: Mutex<()>,
    on_warning: Option<WarningHandler>,
}

impl Finisher {
    pub fn new(compiler: KernelCompiler, options: &Options) -> Self {
        compiler.tools.watch_this_thread();
        let compiler = Arc::new(compiler);
        Self {
            mode: options.finish,
            background: Background::new(compiler.clone()),
            compiler,
            cache: Mutex::new(SlotCache::new(options.most_kernels)),
            compiling: Mutex::new(()),
            on_warning: options.on_warning.clone(),
        }
    }

    /// Meets a new shape. In eager mode its kernels are compiled before this returns.
    pub fn start(&self, kernels: &Kernels, symbols: &[i64]) -> Result<Finishing> {
        if self.mode == Finish::Never || self.mode == Finish::Lazy && !self.compiler.is_allowed() {
            return Ok(Finishing::default());
        }
        let awaited = self.slots(kernels, symbols);
        if self.mode == Finish::Eager {
            self.finish_now(kernels, &awaited)?;
        }
        Ok(Finishing { awaited, ready: HashMap::new() })
    }

    pub fn prepare(&self, kernels: &Kernels, shapes: &[Vec<i64>]) -> Result<()> {
        if self.mode == Finish::Never {
            return Ok(());
        }
        let slots: Vec<_> = shapes.iter().flat_map(|shape| self.slots(kernels, shape)).collect();
        self.finish_now(kernels, &slots)
    }

    /// Counts one more run of the shape, and takes up the kernels that have become ready.
    pub fn advance(&self, kernels: &Kernels, finishing: &mut Finishing) {
        let Finishing { awaited, ready } = finishing;
        if awaited.is_empty() {
            return;
        }
        self.compiler.tools.watch_this_thread();
        let given_up = self.background.has_given_up();
        awaited.retain(|slot| {
            if let Err(error) = self.load(kernels, slot) {
                self.compiler.warn_of_failure(&error);
            }
            let mut stage = lock(&slot.stage);
            match &*stage {
                Stage::Loaded(function) => {
                    ready.insert(slot.key.clone(), (function.clone(), slot.clone()));
                    return false;
                }
                Stage::Failed => return false,
                Stage::New => *stage = Stage::RanOnce,
                Stage::RanOnce if !given_up => {
                    *stage = Stage::Queued;
                    drop(stage);
                    self.background.push(slot);
                }
                Stage::Compiled(_) => return true,
                Stage::RanOnce | Stage::Queued => {}
            }
            !given_up
        });
        self.deliver_warnings();
    }

    pub fn counters(&self) -> Counters {
        Counters {
            compiled: self.compiler.compiled.load(Relaxed),
            cache_hits: self.compiler.cache_hits.load(Relaxed),
            finished_kernels: lock(&self.cache).finished() as u64,
            ..Counters::default()
        }
    }

    fn slots(&self, kernels: &Kernels, symbols: &[i64]) -> Vec<Arc<Slot>> {
        let keys = kernels.unlisted_keys(symbols);
        let slots = lock(&self.cache).slots(keys);
        let hits = slots.iter().filter(|slot| slot.is_finished()).count();
        self.compiler.cache_hits.fetch_add(hits as u64, Relaxed);
        slots
    }

    fn finish_now(&self, kernels: &Kernels, slots: &[Arc<Slot>]) -> Result<()> {
        if !slots.iter().all(|slot| slot.is_finished()) {
            let _compiling = lock(&self.compiling);
            let mut seen = std::collections::HashSet::new();
            let missing = slots.iter().filter(|slot| !slot.is_finished() && seen.insert(&slot.key));
            let missing: Vec<_> = missing.collect();
            let keys: Vec<_> = missing.iter().map(|slot| &slot.key).collect();
            for (slot, code) in missing.iter().zip(self.compiler.compile_all(&keys)?) {
                slot.deliver(Some(code));
            }
        }
        self.deliver_warnings();
        slots.iter().try_for_each(|slot| self.load(kernels, slot))
    }

    /// Loads the slot's code if it has just arrived. Only callers' threads talk to the driver, so
    /// the background thread can be left behind at any time.
    fn load(&self, kernels: &Kernels, slot: &Slot) -> Result<()> {
        let mut stage = lock(&slot.stage);
        let Stage::Compiled(code) = &*stage else { return Ok(()) };
        let loaded = kernels.load(slot.key.kernel, code);
        *stage = loaded.clone().map_or(Stage::Failed, Stage::Loaded);
        drop(stage);
        lock(&self.cache).evict_finished();
        loaded.map(drop)
    }

    fn deliver_warnings(&self) {
        for warning in self.compiler.take_warnings() {
            if let Some(handler) = &self.on_warning {
                handler(&warning);
            }
        }
    }
}

impl Drop for Finisher {
    fn drop(&mut self) {
        self.background.stop();
        self.deliver_warnings();
    }
}
