//! Operands as templates read them: views `[batch, row]` of rows that start on a chunk, and are
//! whole chunks long.

use super::Multiplier;
use crate::backend::arrangement::{Arrangement, Dimension};
use crate::backend::matrix::MatrixAxes;
use crate::backend::{Lowering, Result};
use crate::graph::{Element, ElementType, Size};
use crate::schedule::{Operand, View, positions};

/// Weights have rows of whole cache lines.
pub(super) const LINE_BYTES: usize = 128;

/// They come in whole groups of rows, which suits the bulk copies of later chips too.
pub(super) fn weight_row_group(element: ElementType) -> usize {
    if element.width() == 1 { 64 } else { 32 }
}

impl Multiplier {
    /// Whether the view has the type of the operand at `position`, and `axis` runs through whole,
    /// aligned chunks.
    pub fn has_chunks(self, view: &View, position: usize, axis: usize) -> bool {
        let mut start = positions(&view.axes);
        start[axis] = 0.into();
        view.buffer.element == self.element(position)
            && view.axes[axis].extent().is_multiple_of(self.chunk())
            && view.stride(axis).is_some_and(|stride| stride.is(1))
            && view.offset_at(&start).is_multiple_of(self.chunk())
    }

    /// Where a computed operand is, if it has such chunks there.
    pub fn chunked_view(self, operand: &Operand, position: usize, axis: usize) -> Option<View> {
        let view = operand.definition.view().filter(|_| !operand.value.is_constant());
        view.filter(|view| self.has_chunks(view, position, axis))
    }

    /// The operand's rows where they are, if they can be read there.
    pub fn in_place(self, operand: &Operand, position: usize, axes: &MatrixAxes) -> Option<View> {
        self.chunked_view(operand, position, axes.depth).map(|view| axes.rows_of(&view))
    }

    /// Packs a constant, and copies any other operand.
    pub fn arranged(
        self,
        lowering: &mut Lowering,
        operand: &Operand,
        position: usize,
        [batch, row, depth]: [Dimension; 3],
    ) -> Result<View> {
        let counts = [batch.extent.clone(), row.extent.clone()];
        let is_constant = operand.value.is_constant();
        let line = LINE_BYTES / self.element_bytes();
        let is_long = is_constant && Size::from(line).at_most(&depth.extent);
        let depth = depth.padded(if is_long { line } else { self.chunk() });
        let is_grouped = is_constant && batch.extent.is(1);
        let row = row.padded(if is_grouped { weight_row_group(self.element(position)) } else { 1 });
        let rank = operand.shape().len();
        let mut arrangement = Arrangement::new(rank, [batch, row, depth], self.element(position));
        if operand.is_norm {
            arrangement.guard = Size::from(1).less(&counts[1]);
        }
        Ok(View::new(arrangement.apply(lowering, operand)?, &counts, |at| {
            Size::flatten(&[at, &[0.into()]].concat(), &arrangement.shape())
        }))
    }
}

impl MatrixAxes {
    /// Those of a dense copy.
    pub fn dimensions(&self, shape: &[Size]) -> [Dimension; 3] {
        [&self.batch[..], &self.row, &[self.depth]].map(|it| Dimension::over(shape, it.to_vec()))
    }
}
