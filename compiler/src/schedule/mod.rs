//! From a graph to a program: which values get buffers, and which kernels fill them.

mod block;
mod contraction;
mod expressions;
mod group;
mod inline;
mod kernel;
mod lifetime;
mod lowering;
mod plan;
mod signature;
mod view;

pub use contraction::Contraction;
pub use kernel::{Kernel, TensorMap};
pub use lowering::{Lowering, Variant};
pub use signature::signature;
pub use view::{Buffer, View, channels_last};

use crate::graph::{Graph, GraphError};
use crate::settings::Settings;
use migx_format::{Program, SizeMacro, Span, Target};
use std::borrow::Cow;

/// A program whose kernels have yet to be compiled.
pub struct Lowered {
    /// Its `kernels`, `options` and `least_driver` are empty.
    pub program: Program,
    pub kernels: Vec<KernelSource>,
    /// The model's nodes in each launch step, in the order of the program's text.
    pub nodes: Vec<Vec<String>>,
    /// Where the program does more work than it might, in words.
    pub missed_fusions: Vec<String>,
}

pub struct KernelSource {
    pub name: String,
    pub pieces: Vec<Cow<'static, str>>,
    pub size_macros: Vec<SizeMacro>,
}

#[derive(Debug, thiserror::Error)]
pub enum LowerError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("cannot write the weights: {0}")]
    Weights(#[from] std::io::Error),
}

pub type Result<T, E = LowerError> = std::result::Result<T, E>;

/// Stores one packed weight in the bundle.
pub type WeightSink<'a> = &'a mut dyn FnMut(&[u8]) -> std::io::Result<Span>;

pub fn lower(
    graph: &Graph,
    target: &Target,
    settings: &Settings,
    weights: WeightSink,
) -> Result<Lowered> {
    let backend = crate::backend::for_target(target)?;
    let mut weights = |bytes: &[u8]| weights(bytes);
    let lowering = Lowering::new(graph, target, settings, &*backend, &mut weights);
    lowering.graph(graph)?;
    Ok(lowering.finish(graph))
}
