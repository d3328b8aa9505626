//! What a session has done, and how long its kernels took.

use std::time::Duration;

/// Totals since a session was made, over all its contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub runs: u64,
    pub launches: u64,
    /// The launches of kernels in the [`Form::Generic`] form.
    pub generic_launches: u64,
    /// Kernels that this session has compiled.
    pub compiled: u64,
    /// Finished kernels that a new shape found in the session or on disk.
    pub cache_hits: u64,
    /// Finished kernels that the session holds now.
    pub finished_kernels: u64,
}

impl Counters {
    /// Each counter with its field's name, for reports and metrics.
    pub fn by_name(self) -> impl Iterator<Item = (&'static str, u64)> {
        let Self { runs, launches, generic_launches, compiled, cache_hits, finished_kernels } =
            self;
        let counters = [
            ("runs", runs),
            ("launches", launches),
            ("generic_launches", generic_launches),
            ("compiled", compiled),
            ("cache_hits", cache_hits),
            ("finished_kernels", finished_kernels),
        ];
        counters.into_iter()
    }
}

/// How a kernel got its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// It has no dynamic size.
    Static,
    /// It reads them from its arguments.
    Generic,
    /// They were compiled in at build time.
    Listed,
    /// They were compiled in by the loader.
    Finished,
}

impl std::fmt::Display for Form {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Static => "static",
            Self::Generic => "generic",
            Self::Listed => "listed",
            Self::Finished => "finished",
        })
    }
}

/// One launch or copy of a profiled run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// What the compiler calls the step.
    pub label: String,
    /// The kernel's symbol; empty for a copy.
    pub kernel: String,
    pub form: Form,
    /// Blocks on a GPU, tasks on a CPU.
    pub grid: [u64; 3],
    /// The time that the earlier steps took.
    pub start: Duration,
    pub duration: Duration,
}
