//! From a model and options to a bundle.
//!
//! A [`ConfiguredModel`] is everything that is read for one entry. A [`Recipe`] joins the entries
//! and the tools, and so has a key; it fetches the bundle from a cache, or has `assemble` make it.

mod assemble;
mod bounds;
mod compile;
mod dump;
pub(crate) mod entries;
pub(crate) mod file_names;
pub(crate) mod generated_inputs;
mod listed;
mod model;
pub(crate) mod notes;
pub(crate) mod parallel;
mod quantization;
mod recipe;
mod shape_file;
mod sizes;
mod targets;
mod trials;

pub(crate) use bounds::SizeOptions;
pub(crate) use model::ConfiguredModel;
pub(crate) use quantization::{QuantizeOptions, interpret_tensors};
pub(crate) use recipe::{Built, COMPILER_IDENTITY, Recipe};
pub(crate) use shape_file::ShapeFile;
pub(crate) use sizes::{DimensionOption, ShapeOption, SizeRange, UNBOUNDED};
pub(crate) use targets::{Products, TargetChoice};

use crate::cache::Cache;
use crate::passes::state::StateOption;
use crate::progress::Progress;
use crate::settings::Precision;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

/// What to make of a model. All of this can change the bundle.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// None stands for this machine's kind of CPU.
    pub(crate) targets: Vec<TargetChoice>,
    pub(crate) sizes: SizeOptions,
    /// Each is `INPUT=FILE`.
    pub(crate) frozen: Vec<OsString>,
    pub(crate) state: Vec<StateOption>,
    pub(crate) shapes_from: Vec<PathBuf>,
    pub(crate) precision: Precision,
    pub(crate) convert_io: bool,
    pub(crate) prefer_size: bool,
    pub(crate) quantize: QuantizeOptions,
    pub(crate) tuning: Option<PathBuf>,
    pub(crate) allow_external_links: bool,
    /// Values of the model to return in place of its outputs.
    pub(crate) outputs: Option<Vec<String>>,
}

/// How to go about a build. None of this can change the bundle.
pub(crate) struct BuildEnvironment {
    pub(crate) cache: Cache,
    pub(crate) jobs: usize,
    pub(crate) progress: Arc<dyn Progress>,
    /// A folder for the text of each stage.
    pub(crate) dump: Option<PathBuf>,
}

impl BuildEnvironment {
    /// With no cache, and a job for each core.
    pub(crate) fn new(progress: Arc<dyn Progress>) -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cache: Cache::new(progress.clone()), jobs, progress, dump: None }
    }
}
