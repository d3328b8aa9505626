//! Kernels for sm_90 with half operands: the copy engine (TMA) feeds the tensor cores (wgmma).
//!
//! Each entry gives the variants of one launch, or `None` for what the portable kernels must do.

/// The text of a file in `kernels/hopper`.
macro_rules! source {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/hopper/", $name))
    };
}

mod attention;
mod cost;
mod epilogue;
mod left;
mod product;
mod tiling;

pub use attention::attention_variants;
pub use product::product_variants;

use super::gpu::Job;
use crate::graph::{Element, ElementType, Size};
use crate::schedule::{Buffer, Kernel, TensorMap};
use migx_format::{Target, TensorWindow};

/// Of an H100 SXM or an H200. Kernels are right on a chip with any other number.
const MULTIPROCESSORS: usize = 132;
/// Operands move in slices of this many elements of the depth.
const SLICE: usize = 64;
const SLICE_BYTES: usize = 2 * SLICE;
/// The columns that four neighbouring threads store.
const STRIP: usize = 32;
/// The elements in 16 bytes, to which the copy engine wants every row aligned.
const RUN: usize = 8;
/// Enough for all the barriers of a block.
const BARRIER_BYTES: usize = 512;

/// Whether the chip, the operands' type and the result's type suit the templates.
fn supports(job: Job) -> bool {
    let (operands, output) = (job.format.element(0), job.contraction.output.element);
    *job.lowering.target == Target::Cuda(90)
        && operands.is_half()
        && (output == operands || output == ElementType::F32)
}

/// Adds what both templates start with.
fn prepare(kernel: &mut Kernel, job: Job) {
    let output = &job.contraction.output;
    kernel.define("BFLOAT_OPERANDS", u8::from(job.format.element(0) == ElementType::BF16));
    kernel.define("WIDE_OUTPUT", u8::from(!output.element.is_half()));
    kernel.output("OUTPUT", output);
    if output.element.is_half() {
        kernel.header(source!("activations.h"));
    }
    kernel.include(source!("ptx.h"));
    kernel.include(source!("pipeline.h"));
    kernel.include(source!("output.h"));
}

/// The stride to give the copy engine for an axis of `size`, if the axis has one that it takes.
fn pitch_of(stride: Option<Size>, size: &Size) -> Option<Size> {
    let is_forward = |stride: &Size| stride.is_nonnegative() && !stride.is(0);
    let stride = stride.filter(|stride| is_forward(stride) && stride.is_multiple_of(RUN));
    stride.or_else(|| size.is(1).then(|| RUN.into()))
}

/// The copy engine's coordinates have 32 bits. Where `extent` outgrows them, this gives a grid
/// that the loader refuses as too large.
fn within_coordinates(blocks: Size, extent: &Size) -> Size {
    extent.less((1usize << 31) - 1024).select(blocks, 1usize << 31)
}

/// One axis of a tensor map beyond the innermost: its size, its stride in elements, and how much
/// of it one copy takes.
type Axis = (Size, Size, usize);

/// A map whose tiles are rows of one slice, out of rows of `depth` elements.
fn tiled_map(buffer: &Buffer, start: &Size, depth: Size, axes: &[Axis]) -> TensorMap {
    let tile = axes.iter().map(|(_, _, tile)| *tile as u32);
    TensorMap {
        buffer: buffer.clone(),
        byte_offset: start * 2,
        shape: [depth].into_iter().chain(axes.iter().map(|(size, _, _)| size.clone())).collect(),
        byte_strides: axes.iter().map(|(_, stride, _)| stride * 2).collect(),
        element_strides: vec![1; axes.len() + 1],
        swizzle_bytes: SLICE_BYTES as u32,
        window: TensorWindow::Tiled { shape: [SLICE as u32].into_iter().chain(tile).collect() },
    }
}
