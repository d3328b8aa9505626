//! Operands as templates read them: rows that start on a chunk, and are whole chunks long.

use super::Job;
use super::arrangement::{Arrangement, Axis};
use crate::graph::{ElementType, Index, Size, Substitution, Tensor, Value};
use crate::schedule::{Buffer, Kernel, Result, View};

/// Weights have rows of whole cache lines, and narrow ones come in whole groups of rows, which
/// suits the bulk copies of later chips too.
const LINE_BYTES: usize = 128;
const WEIGHT_ROW_GROUP: usize = 32;

/// A batch of matrices in one buffer.
#[derive(Clone)]
pub struct Matrix {
    pub buffer: Buffer,
    /// Whether no kernel writes the buffer.
    pub is_weight: bool,
    /// The batch and the row.
    indices: [Index; 2],
    offset: Size,
}

/// How the axes of a value make a batch of matrices.
#[derive(Clone)]
pub struct Axes {
    pub batch: Vec<usize>,
    pub row: Vec<usize>,
    pub depth: usize,
}

impl Matrix {
    pub(super) fn new(
        buffer: Buffer,
        batches: &Size,
        rows: &Size,
        offset: impl FnOnce(Size, Size) -> Size,
    ) -> Self {
        // The axes of views have lower ids, and the indices of kernels higher ones.
        let indices = [Index::new(62, batches.clone()), Index::new(63, rows.clone())];
        let offset = offset((&indices[0]).into(), (&indices[1]).into());
        Self { buffer, is_weight: false, indices, offset }
    }

    /// Reads a value where it is, if it can. `element` is the type to store it in.
    pub(super) fn in_place(
        job: Job,
        value: &Value,
        element: ElementType,
        axes: &Axes,
    ) -> Result<Option<Self>> {
        let Some(view) = chunked_view(job, value, element, axes.depth)? else { return Ok(None) };
        let extents = |axes: &[usize]| -> Vec<Size> {
            axes.iter().map(|&axis| value.shape()[axis].clone()).collect()
        };
        let (batch_shape, row_shape) = (extents(&axes.batch), extents(&axes.row));
        let (batches, rows) = (Size::product(&batch_shape), Size::product(&row_shape));
        Ok(Some(Self::new(view.buffer.clone(), &batches, &rows, |batch, row| {
            let mut at = vec![Size::from(0); value.rank()];
            let indices = [batch.unflatten(&batch_shape), row.unflatten(&row_shape)].concat();
            for (&axis, index) in axes.batch.iter().chain(&axes.row).zip(indices) {
                at[axis] = index;
            }
            view.offset(&at)
        })))
    }

    /// Packs a constant, whose elements are given, or copies any other value where `guard` holds.
    /// The arrangement's axes are the batch, the row and the depth.
    pub(super) fn arranged(
        job: Job,
        (value, constant): (&Value, Option<&Tensor>),
        element: ElementType,
        [batch, row, depth]: [Axis; 3],
        guard: &Size,
    ) -> Result<Self> {
        let (batches, rows) = (batch.extent.clone(), row.extent.clone());
        let line = LINE_BYTES / job.format.width();
        let is_long = constant.is_some() && Size::from(line).at_most(&depth.extent);
        let depth = depth.padded(if is_long { line } else { job.format.chunk() });
        let is_grouped = constant.is_some() && batches.is(1) && job.format.width() == 2;
        let row = row.padded(if is_grouped { WEIGHT_ROW_GROUP } else { 1 });
        let arrangement = Arrangement::new(value.rank(), [batch, row, depth]);
        let buffer = match constant {
            Some(tensor) => arrangement.pack(job, tensor, element)?,
            None => arrangement.copy(job, value, element, guard)?,
        };
        let offset = |batch, row| Size::flatten(&[batch, row, 0.into()], &arrangement.shape());
        Ok(Self { is_weight: constant.is_some(), ..Self::new(buffer, &batches, &rows, offset) })
    }

    /// The offset, in elements, at which a row starts.
    pub fn offset(&self, batch: &Size, row: &Size) -> Size {
        Substitution::of_indices(&self.indices, &[batch.clone(), row.clone()]).size(&self.offset)
    }

    /// The distance between rows, if it is the same everywhere.
    pub fn pitch(&self) -> Option<Size> {
        let (_, pitch) = self.offset.linear_in(&self.indices[1])?;
        pitch.is_uniform().then_some(pitch)
    }

    /// Defines `NAME` as the buffer, and generates `name_offset(batch, row)`.
    pub(super) fn bind(&self, kernel: &mut Kernel, name: &str) {
        kernel.input(&name.to_uppercase(), &self.buffer);
        kernel.size_function(&format!("{name}_offset"), &self.indices.each_ref(), &self.offset);
    }
}

impl Axes {
    /// The axes of a dense copy.
    pub(super) fn walks(&self, shape: &[Size]) -> [Axis; 3] {
        [&self.batch[..], &self.row, &[self.depth]].map(|axes| Axis::over(shape, axes.to_vec()))
    }
}

/// Where a computed value is, if it has this type and `axis` runs through whole, aligned chunks.
pub(super) fn chunked_view(
    job: Job,
    value: &Value,
    element: ElementType,
    axis: usize,
) -> Result<Option<View>> {
    let chunk = job.format.chunk();
    if value.is_constant() || !value.shape()[axis].is_multiple_of(chunk) {
        return Ok(None);
    }
    let indices = value.shape().iter().zip(0..).map(|(size, id)| Index::new(id, size.clone()));
    let mut start: Vec<Size> = indices.map(|index| Size::from(&index)).collect();
    start[axis] = 0.into();
    Ok(job.lowering.view(value)?.filter(|view| {
        view.buffer.element == element
            && view.stride(axis).is_some_and(|stride| stride.is(1))
            && view.offset(&start).is_multiple_of(chunk)
    }))
}
