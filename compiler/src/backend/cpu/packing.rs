//! The right operand of a product, and packing a constant one into the panels of `right.h`.

use super::operands::{Arithmetic, BYTES_IN_WORD};
use super::{LEAST_PANEL, PANEL};
use crate::graph::{Dequantize, Element, ElementType, Operation, Size, Value, interpret};
use crate::schedule::{Buffer, Kernel, Lowering, Result};
use bytes::Bytes;
use migx_dense::{Layout, Numbers};

pub enum Right<'a> {
    Panels(Panels),
    Quantized(Quantized),
    /// Known only at run time. The function takes a batch and a place on the padded inner index,
    /// and gives the offset of that row of adjacent elements, or -1 for padding.
    Rows(Buffer, &'a dyn Fn(&Size, &Size) -> Size),
}

pub struct Panels {
    buffer: Buffer,
    /// The padded length of the inner index.
    depth: usize,
    /// For each batch and column, the correction for a flipped sign.
    first_sums: Option<Buffer>,
}

pub struct Quantized {
    format: Dequantize,
    depth: usize,
    codes: Buffer,
    scales: Buffer,
    /// The one zero point, if they are all the same.
    zero_points: Result<f32, Buffer>,
}

/// A constant as `[batch, inner.., column]`, in any layout.
pub struct Matrices {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub layout: Layout,
    pub data: Bytes,
}

impl Right<'_> {
    /// Whether each chunk is unpacked into scratch memory.
    pub fn is_staged(&self, arithmetic: Arithmetic) -> bool {
        !matches!(self, Self::Panels(panels) if panels.buffer.element.width() == arithmetic.left.width())
    }

    pub fn define(
        &self,
        kernel: &mut Kernel,
        arithmetic: Arithmetic,
        [batches, depth]: [&Size; 2],
    ) {
        match self {
            Self::Panels(Panels { buffer, depth, first_sums }) => {
                kernel.input("RIGHT", buffer);
                kernel.define("STORED_BITS", buffer.element.bits() * arithmetic.in_word());
                kernel.define("STORED_STEPS", depth / arithmetic.in_word());
                let together = if arithmetic.is_integer() { BYTES_IN_WORD } else { 1 };
                kernel.define("PACKED_STEPS", together / arithmetic.in_word());
                kernel.define("RIGHT_IS_SIGNED", u8::from(buffer.element.is_signed()));
                kernel.define("RIGHT_IS_HALF", u8::from(buffer.element == ElementType::F16));
                if let Some(first_sums) = first_sums {
                    kernel.input("FIRST_SUMS", first_sums);
                }
            }
            Self::Quantized(Quantized { format, depth, codes, scales, zero_points }) => {
                kernel.input("RIGHT", codes);
                kernel.input("SCALES", scales);
                kernel.define("STORED_BITS", format.bits);
                kernel.define("STORED_STEPS", depth);
                kernel.define("PACKED_STEPS", 32 / format.bits);
                kernel.define("BLOCK_SIZE", format.block_size);
                let zero_point = match zero_points {
                    Ok(only) => format!("f32_from_bits({}u)", only.to_bits()),
                    Err(buffer) => {
                        kernel.input("ZERO_POINTS", buffer);
                        let widen = if buffer.element.is_half() { "bfloat_to_float" } else { "" };
                        format!("{widen}(ZERO_POINTS[at])")
                    }
                };
                kernel.define("ZERO_POINT(at)", zero_point);
            }
            Self::Rows(buffer, offset) => {
                kernel.input("RIGHT", buffer);
                kernel.define("RIGHT_IN_ROWS", 1);
                kernel.define("STORED_BITS", 0);
                let (batch, inner) = (kernel.index(batches), kernel.index(depth));
                let offset = offset(&(&batch).into(), &(&inner).into());
                kernel.size_function("right_offset", &[&batch, &inner], &offset);
            }
        }
    }
}

impl Matrices {
    /// The value as it is; the caller arranges its axes.
    pub fn of(value: &Value) -> Result<Self> {
        let (data, layout) = interpret::strided_constant(value)?;
        let shape = value.static_shape().expect("a constant has a fixed shape");
        Ok(Self { element: value.element(), shape, layout, data })
    }

    pub fn dense(element: ElementType, shape: Vec<usize>, data: impl Into<Bytes>) -> Self {
        Self { element, layout: Layout::row_major(&shape), shape, data: data.into() }
    }

    /// Takes the axes in `order`.
    pub fn transposed(self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides = order.iter().map(|&axis| self.layout.strides[axis]).collect();
        Self { shape, layout: Layout { strides, ..self.layout }, ..self }
    }

    /// Splits the first axis into `count` parts, which make a new first axis.
    pub fn split_first(mut self, count: usize) -> Self {
        self.shape[0] /= count;
        self.layout.strides.insert(0, self.layout.strides[0] * self.shape[0] as isize);
        self.shape.insert(0, count);
        self
    }

    /// A row-major copy, padded with zeros up to `shape`.
    pub fn padded(&self, shape: &[usize]) -> Vec<u8> {
        let width = self.element.width();
        let mut bytes = vec![0; shape.iter().product::<usize>() * width];
        let to = (&mut bytes[..], &Layout::row_major(shape));
        migx_dense::copy(&self.shape, width, (&self.data, &self.layout), to);
        bytes
    }

    /// The panels of each batch, with `together` elements of the last axis in each column.
    fn panels(&self, together: usize) -> Vec<u8> {
        let (mut shape, mut from) = (self.shape.clone(), self.layout.clone());
        let axis = shape.len() - if together > 1 { 2 } else { 1 };
        let (columns, width) = (shape[axis], self.element.width());
        let depth = shape[1..axis].iter().product::<usize>() * together;
        let batch_stride = columns.next_multiple_of(LEAST_PANEL) * depth;
        let mut bytes = vec![0; shape[0] * batch_stride * width];
        for column in (0..columns).step_by(PANEL) {
            let count = PANEL.min(columns - column);
            shape[axis] = count.next_multiple_of(LEAST_PANEL);
            let mut to = Layout { offset: (column * depth) as isize, ..Layout::row_major(&shape) };
            (to.strides[0], shape[axis]) = (batch_stride as isize, count);
            from.offset = self.layout.offset + column as isize * from.strides[axis];
            migx_dense::copy(&shape, width, (&self.data, &from), (&mut bytes, &to));
        }
        bytes
    }

    pub fn float_panels(&self) -> Vec<u8> {
        self.panels(1)
    }

    /// Stores the panels. The last inner axis is a run, which for bytes is padded to whole words.
    pub fn pack(&self, lowering: &Lowering, arithmetic: Arithmetic) -> Result<Right<'static>> {
        let (run, mut shape) = (self.shape.len() - 2, self.shape.clone());
        if !arithmetic.is_integer() {
            let (mut element, mut bytes) = (self.element, self.panels(1));
            if let (ElementType::F32, Some(narrow)) =
                (element, lowering.settings.precision.narrow())
                && !migx_dense::overflows_half(&bytes)
            {
                (element, bytes) = (narrow, converted(element, &bytes, narrow));
            }
            let (buffer, depth) =
                (lowering.weight(element, &bytes)?, shape[1..=run].iter().product());
            return Ok(Right::Panels(Panels { buffer, depth, first_sums: None }));
        }
        shape[run] = shape[run].next_multiple_of(BYTES_IN_WORD);
        let (depth, columns) = (shape[1..=run].iter().product::<usize>(), shape[run + 1]);
        let bytes = self.padded(&shape);
        let first_sums = arithmetic.flips_sign.then(|| {
            let shift = if arithmetic.left.is_signed() { 128.0 } else { -128.0 };
            let (shifts, mut sums) =
                (Numbers::Floats(vec![shift; depth]), vec![0; shape[0] * columns * 4]);
            for (matrix, sums) in bytes.chunks(depth * columns).zip(sums.chunks_mut(columns * 4)) {
                let matrix = Numbers::read(self.element, matrix);
                shifts.matmul(&matrix, [1, depth, columns]).write(ElementType::I32, sums);
            }
            lowering.weight(ElementType::I32, &sums)
        });
        let words = vec![shape[0], depth / BYTES_IN_WORD, BYTES_IN_WORD, columns];
        let words = Self::dense(self.element, words, bytes).transposed(&[0, 1, 3, 2]);
        let buffer = lowering.weight(self.element, &words.panels(BYTES_IN_WORD))?;
        Ok(Right::Panels(Panels { buffer, depth, first_sums: first_sums.transpose()? }))
    }
}

pub fn converted(from: ElementType, bytes: &[u8], to: ElementType) -> Vec<u8> {
    let mut result = vec![0; bytes.len() / from.width() * to.width()];
    migx_dense::convert((from, bytes), (to, &mut result));
    result
}

/// Packs weights that are codes of a few bits, if the value is that.
pub fn quantized(lowering: &Lowering, value: &Value) -> Result<Option<Right<'static>>> {
    use ElementType::{BF16, F32, U32};
    let Operation::Dequantize(format) = value.operation() else { return Ok(None) };
    let operands = &value.node().operands;
    if !operands.iter().all(Value::is_constant)
        || !(format.block_size * format.bits).is_multiple_of(32)
    {
        return Ok(None);
    }
    let codes = interpret::constant(&operands[0])?;
    let (columns, blocks) = (codes.shape()[0], codes.shape()[1]);
    let panels = |element: ElementType, data: Bytes| {
        let shape = vec![1, columns, data.len() / element.width() / columns];
        Matrices::dense(element, shape, data).transposed(&[0, 2, 1]).panels(1)
    };
    let floats = |value: &Value| -> Result<Vec<u8>> {
        Ok(converted(value.element(), interpret::constant(value)?.data(), F32))
    };
    let zeros = floats(&operands[2])?;
    let zero_points = match zeros.first_chunk::<4>() {
        Some(&first) if zeros[4..] == zeros[..zeros.len() - 4] => Ok(f32::from_le_bytes(first)),
        _ => {
            // Whole zero points, the usual kind, are exact in half the space.
            let narrow = converted(F32, &zeros, BF16);
            let is_exact = converted(BF16, &narrow, F32) == zeros;
            let (element, bytes) = if is_exact { (BF16, narrow) } else { (F32, zeros) };
            Err(lowering.weight(element, &panels(element, bytes.into()))?)
        }
    };
    Ok(Some(Right::Quantized(Quantized {
        format: format.clone(),
        depth: blocks * format.block_size,
        codes: lowering.weight(U32, &panels(U32, codes.data().clone()))?,
        scales: lowering.weight(F32, &panels(F32, floats(&operands[1])?.into()))?,
        zero_points,
    })))
}
