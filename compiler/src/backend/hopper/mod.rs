//! The methods of sm_90: the copy engine (TMA) feeds the tensor cores (wgmma).
//! They read the operands that the portable methods prepare.

mod attention;
mod cost;
mod finishing;
mod left;
mod product;
mod quantized;
mod recurrence;
mod tiling;

pub use attention::Attention;
pub use product::Product;
pub use quantized::QuantizedProduct;
pub use recurrence::recurrence;

use super::chip::Chip;
use super::epilogue;
use super::gpu::CHUNK_BYTES;
use crate::emit::{Kernel, TensorMap, Written, template};
use crate::graph::{Element, ElementType, Size};
use crate::schedule::{Buffer, Contraction, Format};
use migx_format::TensorWindow;

/// Of an H100 SXM or an H200. Kernels are right on a chip with any other number.
const MULTIPROCESSORS: usize = 132;
/// Operands move in slices of this many bytes of the depth.
const SLICE_BYTES: usize = 128;
/// The columns that four neighbouring threads store, unless they are bytes.
const STRIP: usize = 32;
/// About as much of one operand as stays in the second-level cache while the other streams by.
const CACHED_BYTES: usize = 16 << 20;
/// Enough for all the barriers of a block.
const BARRIER_BYTES: usize = 512;

template! {
    struct Instructions for "hopper/ptx.h" {
        /// If none of these four is set, they are float16.
        bfloat_operands: bool,
        tf32_operands: bool,
        float8_operands: bool,
        integer_operands: bool,
        signed_left: bool,
        signed_right: bool,
    }
}

template! {
    struct Pipeline for "hopper/pipeline.h" {
        operand_bytes: usize,
        slice_bytes: usize,
        stages: usize,
        /// All that the block has, which its layout must fit.
        shared_bytes: usize,
    }
}

template! {
    struct Output for "hopper/output.h" {
        output: Written,
        output_bytes: usize,
        integer_output: bool,
        bfloat_output: bool,
        signed_output: bool,
        rounds_codes: bool,
        strip: usize,
    }
}

/// The type of the operands, if it and that of the result suit the templates.
fn operand_type(contraction: &Contraction) -> Option<ElementType> {
    use ElementType::{BF16, F16, F32, I8, I32, U8};
    let format = contraction.format.filter(|format| *format != Format::F32)?;
    let output = contraction.epilogue.buffer().element;
    matches!(output, F16 | BF16 | F32 | I8 | U8 | I32).then_some(format.element(0))
}

/// The elements in a slice.
fn slice(element: ElementType) -> usize {
    SLICE_BYTES / element.width()
}

/// The elements in a chunk, to which the copy engine wants every row aligned.
fn chunk(element: ElementType) -> usize {
    CHUNK_BYTES / element.width()
}

/// A kernel with what all templates start with.
fn pipelined(
    chip: Chip,
    kind: &'static str,
    contraction: &Contraction,
    stages: usize,
    shared_bytes: usize,
) -> Kernel {
    let format = contraction.format.expect("the method serves the contraction");
    let mut kernel = chip.kernel(kind);
    epilogue::economize(&mut kernel, contraction);
    kernel.add(Instructions::of(format));
    let operand_bytes = format.element(0).width();
    kernel.add(Pipeline { operand_bytes, slice_bytes: SLICE_BYTES, stages, shared_bytes });
    kernel
}

impl Instructions {
    fn of(format: Format) -> Self {
        Self {
            bfloat_operands: format == Format::BF16,
            tf32_operands: format == Format::Tf32,
            float8_operands: format == Format::Float8,
            integer_operands: matches!(format, Format::Integer(_)),
            signed_left: format.element(0).is_signed(),
            signed_right: format.element(1).is_signed(),
        }
    }
}

impl Output {
    fn of(contraction: &Contraction, strip: usize) -> Self {
        let buffer = contraction.epilogue.buffer().clone();
        Self {
            output_bytes: buffer.element.width(),
            integer_output: buffer.element.is_integer(),
            bfloat_output: buffer.element == ElementType::BF16,
            signed_output: buffer.element.is_signed(),
            rounds_codes: false,
            output: Written(buffer),
            strip,
        }
    }
}

/// The stride to give the copy engine for an axis of `size`, if the axis has one that it takes.
fn pitch_of(element: ElementType, stride: Option<Size>, size: &Size) -> Option<Size> {
    let is_forward = |stride: &Size| stride.is_nonnegative() && !stride.is(0);
    let stride = stride.filter(|it| is_forward(it) && it.is_multiple_of(chunk(element)));
    stride.or_else(|| size.is(1).then(|| chunk(element).into()))
}

/// The copy engine's coordinates have 32 bits. Where `extent` outgrows them, this gives a grid
/// that the loader refuses as too large.
fn within_coordinates(blocks: Size, extent: &Size) -> Size {
    extent.less((1usize << 31) - 1024).select(blocks, 1usize << 31)
}

/// One axis of a tensor map beyond the innermost.
struct MapAxis {
    size: Size,
    /// In elements.
    stride: Size,
    /// How much of it one copy takes.
    tile: usize,
}

/// A map whose tiles are rows of one slice, out of rows of `depth` elements.
fn tiled_map(buffer: &Buffer, start: &Size, depth: Size, axes: &[MapAxis]) -> TensorMap {
    let tile = [slice(buffer.element)].into_iter().chain(axes.iter().map(|axis| axis.tile));
    TensorMap {
        buffer: buffer.clone(),
        byte_offset: start * buffer.element.width(),
        shape: [depth].into_iter().chain(axes.iter().map(|axis| axis.size.clone())).collect(),
        byte_strides: axes.iter().map(|axis| &axis.stride * buffer.element.width()).collect(),
        element_strides: vec![1; axes.len() + 1],
        swizzle_bytes: SLICE_BYTES as u32,
        window: TensorWindow::Tiled { shape: tile.map(|size| size as u32).collect() },
    }
}
