//! Products, convolutions and attention on CPUs. The templates are in `kernels/cpu`.

mod attention;
mod convolution;
mod depthwise;
mod gemm;
mod matmul;
mod operands;
mod packing;
mod tasks;
mod winograd;

use super::{Backend, Gpu};
use crate::graph::Operation;
use crate::schedule::{Contraction, Lowering, Result};
use migx_format::CpuLevel;

const VECTOR: &str = include_str!("../../../kernels/cpu/vector.h");

/// The rows and columns of one tile, and the multiple that a narrower panel is padded to.
/// `tile.h` has the same numbers.
const TILE_ROWS: usize = 6;
const PANEL: usize = 64;
const LEAST_PANEL: usize = 16;

pub struct Cpu(pub CpuLevel);

impl Backend for Cpu {
    fn preludes(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn gpu(&self) -> Option<Gpu> {
        None
    }

    fn contract(&self, lowering: &Lowering, job: &Contraction) -> Result<bool> {
        let Some(arithmetic) = operands::Arithmetic::of(self.0, &job.node) else {
            return Ok(false);
        };
        match &job.node.operation {
            Operation::MatMul => matmul::lower(lowering, job, arithmetic).map(|()| true),
            Operation::Convolution(settings) => {
                convolution::lower(lowering, job, settings, arithmetic)
            }
            Operation::Attention(settings) => {
                attention::lower(lowering, job, settings).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}

/// The axes of a tensor in their own order.
fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}
