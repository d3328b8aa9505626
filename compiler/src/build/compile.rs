//! Compiles kernels side by side, through the cache.

use super::{BuildEnvironment, parallel};
use crate::cache::{Cache, EntryKind, Origin};
use crate::emit::KernelSource;
use crate::failure::{Explain, Result};
use migx_finish::{Code, Job, Toolchain};
use migx_format::Kernel;

/// One form of one kernel.
pub(super) struct Piece<'a> {
    pub(super) toolchain: &'a Toolchain,
    pub(super) options: &'a [String],
    pub(super) kernel: &'a KernelSource,
    /// The values of the size macros; empty for the generic form.
    pub(super) sizes: &'a [i64],
}

/// The code of each piece, and how many of them no cache had.
pub(super) fn compile_all(
    pieces: &[Piece],
    environment: &BuildEnvironment,
) -> Result<(Vec<Code>, usize)> {
    let BuildEnvironment { jobs, progress, cache, .. } = environment;
    progress.counted_stage("compiling kernels", pieces.len());
    let results = parallel::map(pieces, *jobs, |piece| {
        compile(piece, cache).inspect(|_| progress.advance())
    })?;
    let compiled = results.iter().filter(|(_, origin)| origin.is_none()).count();
    Ok((results.into_iter().map(|(code, _)| code).collect(), compiled))
}

/// The code, and the cache that had it.
fn compile(piece: &Piece, cache: &Cache) -> Result<(Code, Option<Origin>)> {
    let Piece { toolchain, options, kernel, sizes } = *piece;
    let source = Kernel::finished_source(&kernel.size_macros, sizes, &kernel.pieces.concat());
    let job = Job::new(&kernel.name, &source, options);
    let key = toolchain.key(&job);
    let mut bytes = Vec::new();
    if let Some(origin) = cache.get(EntryKind::Kernel, key, &mut bytes).plainly()?
        && let Some(code) = Code::from_bytes(&bytes)
    {
        cache.put(EntryKind::Kernel, key, &bytes, Some(origin));
        return Ok((code, Some(origin)));
    }
    let code = toolchain.compile(&job).explain(|| {
        let name = &kernel.name;
        let target = toolchain.target();
        format!("cannot compile {name} for {target} (`build --dump DIR` writes its source)")
    })?;
    cache.put(EntryKind::Kernel, key, &code.to_bytes(), None);
    Ok((code, None))
}
