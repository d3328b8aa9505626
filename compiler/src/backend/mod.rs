//! What differs between targets: preludes, and templates for the contractions.

mod cpu;
pub mod generic;
pub mod gpu;
mod hopper;

use crate::graph::GraphError;
use crate::schedule::{Contraction, Lowering, Result};
use migx_format::Target;

pub trait Backend {
    /// The source files that start every kernel, ahead of the shared types and mathematics.
    fn preludes(&self) -> Vec<&'static str>;

    /// `None` on a CPU.
    fn gpu(&self) -> Option<Gpu>;

    /// Adds the launches that compute a contraction and its epilogue. Returns `false` to decline,
    /// and the contraction then runs as plain loops.
    fn contract(&self, lowering: &Lowering, contraction: &Contraction) -> Result<bool>;
}

/// What generic kernels need to know about a GPU.
#[derive(Clone, Copy)]
pub struct Gpu {
    /// The threads that run in step, and can shuffle values among themselves.
    pub lanes: usize,
    pub has_dependent_launch: bool,
}

pub fn for_target(target: &Target) -> Result<Box<dyn Backend>, GraphError> {
    match target {
        Target::Cpu(level) => Ok(Box::new(cpu::Cpu(*level))),
        _ => Ok(Box::new(gpu::Chip::of(target)?)),
    }
}
