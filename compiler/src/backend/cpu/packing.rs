//! The right operand of a product, and packing a constant one into panels.

use super::blocks::BLOCK_STEPS;
use super::operands::Arithmetic;
use super::{LEAST_PANEL, PANEL, WORD_BYTES};
use crate::backend::arrangement::zero_padded;
use crate::backend::{Lowering, Result};
use crate::emit::{Kernel, template};
use crate::graph::{Element, ElementType, Number, Tensor, Value, interpret};
use crate::schedule::{Buffer, Contraction, Operand, View};
use bytes::Bytes;
use migx_dense::{Layout, Numbers};

template! {
    pub struct Stored for "cpu/right/stored.h" {
        right: Buffer,
        /// A column has this many steps of this many bits, with `packed_steps` side by side.
        stored_steps: usize,
        stored_bits: usize,
        packed_steps: usize,
    }
}

template! {
    struct Widening for "cpu/right/widening.h" { right_is_signed: bool, right_is_half: bool }
}

template! {
    pub struct Codes for "cpu/right/codes.h" {
        block_size: usize,
        scales: Buffer,
        /// Unless all are `zero_point`.
        zero_points: Option<Buffer>,
        zero_point: f32,
        zero_points_are_bfloat: bool,
        /// Whether they are values that a code can have.
        whole_zero_points: bool,
    }
}

template! {
    struct Unpacked for "cpu/right/rows.h" { right: View }
}

pub enum Right {
    /// With the correction for a flipped sign, for each batch and column.
    Panels(Stored, Option<Buffer>),
    Codes(Stored, Codes),
    /// Known only at run time. For a batch and a place on the padded inner index, the view has
    /// the offset of that row of adjacent elements, or -1 for padding.
    Rows(View),
}

/// A constant as `[batch, inner.., column]`, in any layout.
pub struct Matrices {
    element: ElementType,
    pub shape: Vec<usize>,
    layout: Layout,
    data: Bytes,
}

impl Right {
    /// Packs weights that are codes of a few bits, if the operand is that.
    pub fn of_codes(lowering: &mut Lowering, operand: &Operand) -> Result<Option<Self>> {
        use ElementType::{BF16, F32, U32};
        let Some(format) = operand.quantized() else { return Ok(None) };
        let parts = [0, 1, 2].map(|position| operand.value.operand(position));
        if !parts.iter().all(|part| part.is_constant())
            || !(format.block_size * format.bits).is_multiple_of(32)
        {
            return Ok(None);
        }
        let [codes, scales, zero_points] = parts.map(interpret::constant);
        let codes = codes?;
        let [columns, blocks, _] = codes.shape()[..] else { unreachable!("codes have three axes") };
        let mut store = |element: ElementType, data: Bytes| {
            let shape = vec![1, columns, data.len() / element.width() / columns];
            let panels = Matrices::dense(element, shape, data).transposed(&[0, 2, 1]).panels(1);
            lowering.weight(element, &panels)
        };
        let zeros = zero_points?.bytes_as(F32);
        let zeros = Tensor::new(F32, vec![zeros.len() / 4], zeros);
        let is_uniform = zeros.data().chunks(4).all(|zero| zero == &zeros.data()[..4]);
        // Whole zero points, the usual kind, are exact in half the space.
        let narrow = Tensor::new(BF16, zeros.shape().to_vec(), zeros.bytes_as(BF16));
        let zeros = if narrow.bytes_as(F32) == zeros.data() { narrow } else { zeros };
        let unpacking = Codes {
            block_size: format.block_size,
            scales: store(F32, scales?.bytes_as(F32))?,
            zero_points: (!is_uniform)
                .then(|| store(zeros.element(), zeros.data().clone()))
                .transpose()?,
            zero_point: zeros
                .numbers()
                .next()
                .filter(|_| is_uniform)
                .map_or(0.0, |it| it.to_f64() as f32),
            whole_zero_points: migx_dense::as_codes(zeros.element(), zeros.data(), format.bits)
                .is_some(),
            zero_points_are_bfloat: zeros.element() == BF16,
        };
        let stored = Stored {
            right: store(U32, codes.data().clone())?,
            stored_steps: blocks * format.block_size,
            stored_bits: format.bits,
            packed_steps: 32 / format.bits,
        };
        Ok(Some(Self::Codes(stored, unpacking)))
    }

    /// Whether each chunk is unpacked into scratch memory.
    pub fn is_staged(&self) -> bool {
        !matches!(self, Self::Panels(stored, _) if stored.stored_bits == 32)
    }

    /// Adds the functions that read the operand. Returns what the sums start from, if not zero.
    pub fn add_to(&self, kernel: &mut Kernel) -> Option<Buffer> {
        match self {
            Self::Panels(stored, first_sums) => {
                kernel.add(stored.clone());
                kernel.add(Widening {
                    right_is_signed: stored.right.element.is_signed(),
                    right_is_half: stored.right.element == ElementType::F16,
                });
                return first_sums.clone();
            }
            Self::Codes(stored, codes) => {
                kernel.add(stored.clone());
                kernel.add(codes.clone());
            }
            Self::Rows(view) => kernel.add(Unpacked { right: view.clone() }),
        }
        None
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

    pub fn is_finite(&self) -> bool {
        let mut positions = 0..self.data.len() / self.element.width();
        positions.all(|at| Number::load(self.element, &self.data, at).to_f64().is_finite())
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

    /// The same elements, in row-major order.
    pub fn reshaped(&self, shape: Vec<usize>) -> Self {
        Self::dense(self.element, shape, self.padded(&self.shape))
    }

    pub fn with_one_batch_axis(self) -> Self {
        match self.shape[..] {
            [_, _] => self.split_first(1),
            [ref batch @ .., depth, columns] if batch.len() > 1 => {
                self.reshaped(vec![batch.iter().product(), depth, columns])
            }
            _ => self,
        }
    }

    /// A row-major copy, padded with zeros up to `shape`.
    pub fn padded(&self, shape: &[usize]) -> Vec<u8> {
        zero_padded((&self.data, &self.layout), self.element.width(), &self.shape, shape)
    }

    /// The panels of each batch, with `together` elements of the last axis in each column.
    pub fn panels(&self, together: usize) -> Vec<u8> {
        let mut shape = self.shape.clone();
        let mut from = self.layout.clone();
        let axis = shape.len() - if together > 1 { 2 } else { 1 };
        let columns = shape[axis];
        let depth = shape[1..axis].iter().product::<usize>() * together;
        let batch_stride = columns.next_multiple_of(LEAST_PANEL) * depth;
        let mut bytes = vec![0; shape[0] * batch_stride * self.element.width()];
        for column in (0..columns).step_by(PANEL) {
            let count = PANEL.min(columns - column);
            shape[axis] = count.next_multiple_of(LEAST_PANEL);
            let mut to = Layout { offset: (column * depth) as isize, ..Layout::row_major(&shape) };
            to.strides[0] = batch_stride as isize;
            shape[axis] = count;
            from.offset = self.layout.offset + column as isize * from.strides[axis];
            migx_dense::copy(&shape, self.element.width(), (&self.data, &from), (&mut bytes, &to));
        }
        bytes
    }

    /// Stores the panels, in the type that the schedule gives the contraction.
    pub fn pack(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        arithmetic: Arithmetic,
    ) -> Result<Right> {
        let element = contraction.format.map_or(self.element, |format| format.element(1));
        let run = self.shape.len() - 2;
        let mut shape = self.shape.clone();
        shape[run] = shape[run].next_multiple_of(arithmetic.run_multiple());
        let mut depth: usize = shape[1..=run].iter().product();
        let (batches, columns) = (shape[0], shape[run + 1]);
        let together = together(element);
        let converted = |bytes: Vec<u8>| {
            let count = bytes.len() / self.element.width();
            Tensor::new(self.element, vec![count], bytes).bytes_as(element)
        };
        let mut first_sums = None;
        let panels = if together > 1 {
            let bytes = converted(self.padded(&shape));
            if arithmetic.flips_sign {
                let sums = corrections(arithmetic, element, &bytes, [depth, columns]);
                first_sums = Some(lowering.weight(ElementType::I32, &sums)?);
            }
            let matrices = Self::dense(element, vec![batches, depth, columns], bytes);
            depth = depth.next_multiple_of(together * BLOCK_STEPS);
            let bytes = matrices.padded(&[batches, depth, columns]);
            let words = vec![batches, depth / together, together, columns];
            Self::dense(element, words, bytes).transposed(&[0, 1, 3, 2]).panels(together).into()
        } else {
            converted(self.panels(1))
        };
        let stored = Stored {
            right: lowering.weight(element, &panels)?,
            stored_steps: depth / arithmetic.in_word(),
            stored_bits: element.bits() * arithmetic.in_word(),
            packed_steps: together / arithmetic.in_word(),
        };
        Ok(Right::Panels(stored, first_sums))
    }
}

/// The places of the inner index that lie side by side in a panel. Where there are several, the
/// depth is padded to whole blocks, so that the levels that multiply those share the panels too.
pub fn together(element: ElementType) -> usize {
    match element {
        ElementType::I8 | ElementType::U8 | ElementType::BF16 => WORD_BYTES / element.width(),
        _ => 1,
    }
}

/// For each column of row-major matrices, what undoes the flipped sign of the left operand.
fn corrections(
    arithmetic: Arithmetic,
    element: ElementType,
    matrices: &[u8],
    [depth, columns]: [usize; 2],
) -> Vec<u8> {
    let shift = if arithmetic.left.is_signed() { 128.0 } else { -128.0 };
    let shifts = Numbers::Floats(vec![shift; depth]);
    let mut all = vec![0; matrices.len() / depth * WORD_BYTES];
    for (matrix, sums) in matrices.chunks(depth * columns).zip(all.chunks_mut(columns * WORD_BYTES))
    {
        let matrix = Numbers::read(element, matrix);
        shifts.matmul(&matrix, [1, depth, columns]).write(ElementType::I32, sums);
    }
    all
}
