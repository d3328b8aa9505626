//! Quantised weights, packed as `kernels/gpu/codes.h` reads them.

use super::Multiplier;
use crate::backend::arrangement::zero_padded;
use crate::backend::{Lowering, Result};
use crate::emit::template;
use crate::graph::{DequantizeBlocks, Element, ElementType, Tensor, Value, interpret};
use crate::schedule::{Buffer, Format, Operand};
use bytes::Bytes;
use migx_dense::{CODE_SLICE, CODE_TILE, Layout, Magnitudes};

/// If the largest scale is smaller, too many of the others are subnormal in float16.
const LEAST_HALF_SCALE: f32 = 1.0 / 1024.0;

template! {
    pub struct Codes for "gpu/codes.h" {
        codes: Buffer,
        scales: Buffer,
        code_bits: usize,
        /// The codes that share a scale.
        group_length: usize,
        code_slices: usize,
        /// Whether scales are float16 and zero points 16-bit integers. Otherwise both are float32.
        half_scales: bool,
        /// Without it, each scale is followed by its own zero point.
        common_zero_point: Option<usize>,
        /// Whether they are values that a code can have.
        whole_zero_points: bool,
    }
}

impl Codes {
    /// Packs the operand, if it is quantised and constant.
    pub fn of(
        lowering: &mut Lowering,
        multiplier: Multiplier,
        operand: &Operand,
    ) -> Result<Option<Self>> {
        let Some(format) = operand.constant_quantized() else { return Ok(None) };
        let Some(depth) = operand.shape()[0].as_usize() else { return Ok(None) };
        let is_half = multiplier.format == Format::F16;
        let pack =
            |lowering: &mut Lowering| Self::pack(lowering, &operand.value, format, depth, is_half);
        lowering.packed_once(&(&operand.value, is_half), pack).map(Some)
    }

    fn pack(
        lowering: &mut Lowering,
        weights: &Value,
        format: &DequantizeBlocks,
        depth: usize,
        is_half: bool,
    ) -> Result<Self> {
        let codes = interpret::constant(weights.operand(0))?;
        let scales = interpret::constant(weights.operand(1))?;
        let zero_points = interpret::constant(weights.operand(2))?;
        let (first, rest) = zero_points.data().split_at(zero_points.element().width());
        let is_uniform = zero_points.data().starts_with(rest);
        let distinct = if is_uniform { first } else { zero_points.data() };
        let whole = migx_dense::as_codes(zero_points.element(), distinct, format.bits);
        let common = whole.as_ref().filter(|_| is_uniform).map(|bytes| usize::from(bytes[0]));

        let scales_fit = scales.element() == ElementType::F16
            || Magnitudes::of(&scales.bytes_as(ElementType::F32)).largest >= LEAST_HALF_SCALE;
        let whole_zero_points = whole.is_some();
        let half_scales = is_half && whole_zero_points && scales_fit;
        let stored = if half_scales { ElementType::F16 } else { ElementType::F32 };
        let mut tables = vec![scales.bytes_as(stored)];
        if common.is_none() {
            let integers = whole.filter(|_| half_scales).map(Bytes::from);
            tables.push(integers.unwrap_or_else(|| zero_points.bytes_as(stored)));
        }

        let code_slices = depth.div_ceil(CODE_SLICE);
        let column_bytes = codes.shape()[1..].iter().product();
        let codes =
            migx_dense::code_fragments(codes.data(), format.bits, column_bytes, code_slices);
        let tables = interleaved(&tables, &scales, format.block_size, code_slices);
        Ok(Self {
            codes: lowering.weight(ElementType::U8, &codes)?,
            scales: lowering.weight(stored, &tables)?,
            code_bits: format.bits,
            group_length: format.block_size,
            code_slices,
            half_scales,
            common_zero_point: common,
            whole_zero_points,
        })
    }

    /// Whether one kernel can unpack both.
    pub fn is_packed_like(&self, other: &Self) -> bool {
        let form = |it: &Self| {
            let Self { code_bits, group_length, half_scales, .. } = *it;
            (code_bits, group_length, half_scales, it.common_zero_point, it.whole_zero_points)
        };
        form(self) == form(other)
    }

    /// The size of a `Fragment`.
    pub fn fragment_bytes(&self) -> usize {
        4 * self.code_bits + self.scale_bytes()
    }

    /// What one slice of a column takes where it is stored, and four fragments share their scales.
    pub fn column_bytes(&self) -> usize {
        8 * self.code_bits + self.scale_bytes() / 2
    }

    fn scale_bytes(&self) -> usize {
        let scales = 2 * CODE_SLICE.div_ceil(self.group_length);
        let numbers = if self.common_zero_point.is_some() { 1 } else { 2 };
        scales * numbers * self.scales.element.width()
    }
}

/// Brings tables with the shape of `scales`, `[columns, groups]`, into the order of the fragments.
fn interleaved(tables: &[Bytes], scales: &Tensor, group_length: usize, slices: usize) -> Vec<u8> {
    let width = tables[0].len() / scales.count();
    let line_groups = CODE_SLICE.div_ceil(group_length);
    let lines = slices.div_ceil(group_length.div_ceil(CODE_SLICE));
    let tiles = scales.shape()[0].div_ceil(CODE_TILE);
    // A column is given by its tile, its side and its quad of fragments.
    let shape = [tiles, 2, 8, lines, line_groups];
    let mut to = Layout { offset: 0, strides: vec![0; shape.len()] };
    let mut count = tables.len();
    for axis in [0, 3, 2, 1, 4].into_iter().rev() {
        to.strides[axis] = count as isize;
        count *= shape[axis];
    }
    let mut packed = vec![0; count * width];
    for table in tables {
        let whole = [tiles * CODE_TILE, lines * line_groups];
        let given = Layout::row_major(scales.shape());
        let padded = zero_padded((table, &given), width, scales.shape(), &whole);
        migx_dense::copy(&shape, width, (&padded, &Layout::row_major(&shape)), (&mut packed, &to));
        to.offset += 1;
    }
    packed
}
