//! Compiles kernels side by side, through the cache.

use super::{BuildEnvironment, parallel};
use crate::cache::EntryKind;
use crate::emit::KernelSource;
use crate::failure::{Explain, Result};
use migx_finish::{Code, Job, Toolchain};
use migx_format::Kernel;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One form of one kernel.
pub(super) struct Piece<'a> {
    pub(super) toolchain: &'a Toolchain,
    pub(super) options: &'a [String],
    pub(super) kernel: &'a KernelSource,
    /// The values of the size macros; empty for the generic form.
    pub(super) sizes: &'a [i64],
}

pub(super) struct Compiler<'a> {
    environment: &'a BuildEnvironment,
    compiled: AtomicUsize,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(environment: &'a BuildEnvironment) -> Self {
        Self { environment, compiled: AtomicUsize::new(0) }
    }

    /// How many pieces no cache had.
    pub(super) fn compiled(&self) -> usize {
        self.compiled.load(Relaxed)
    }

    pub(super) fn compile_all(&self, pieces: &[Piece]) -> Result<Vec<Code>> {
        let BuildEnvironment { jobs, progress, .. } = self.environment;
        progress.counted_stage("compiling kernels", pieces.len());
        parallel::map(pieces, *jobs, |piece| self.compile(piece).inspect(|_| progress.advance()))
    }

    fn compile(&self, piece: &Piece) -> Result<Code> {
        let Piece { toolchain, options, kernel, sizes } = *piece;
        let source = Kernel::finished_source(&kernel.size_macros, sizes, &kernel.pieces.concat());
        let job = Job::new(&kernel.name, &source, options);
        let cache = &self.environment.cache;
        let key = toolchain.key(&job);
        let mut bytes = Vec::new();
        if let Some(origin) = cache.get(EntryKind::Kernel, key, &mut bytes).plainly()?
            && let Some(code) = Code::from_bytes(&bytes)
        {
            cache.put(EntryKind::Kernel, key, &bytes, Some(origin));
            return Ok(code);
        }
        let code = toolchain.compile(&job).explain(|| {
            let name = &kernel.name;
            let target = toolchain.target();
            format!("cannot compile {name} for {target} (`build --dump DIR` writes its source)")
        })?;
        self.compiled.fetch_add(1, Relaxed);
        cache.put(EntryKind::Kernel, key, &code.to_bytes(), None);
        Ok(code)
    }
}
