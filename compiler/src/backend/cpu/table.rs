//! A tied table, in the panels that its product reads.

use super::packing::Matrices;
use super::{LEAST_PANEL, PANEL, WORD_BYTES};
use crate::graph::{Element, ElementType, Result, Size, Tensor, Value, interpret};
use crate::schedule::Packing;
use bytes::Bytes;

/// Each row of the table is a column of a panel.
pub struct TablePanels {
    rows: usize,
    depth: usize,
    /// The elements of a row that lie side by side.
    together: usize,
}

impl TablePanels {
    /// `None` for rows of bytes that are not whole words.
    pub fn new([rows, depth]: [usize; 2], element: ElementType) -> Option<Self> {
        let together = if element.is_float() { 1 } else { WORD_BYTES };
        depth.is_multiple_of(together).then_some(Self { rows, depth, together })
    }
}

impl Packing for TablePanels {
    fn count(&self) -> usize {
        self.rows.next_multiple_of(LEAST_PANEL) * self.depth
    }

    fn offset(&self, at: &[Size]) -> Size {
        let [row, step] = at else { unreachable!("a table has two axes") };
        let padded_rows = self.rows.next_multiple_of(LEAST_PANEL);
        let width = match padded_rows % PANEL {
            0 => PANEL.into(),
            last => row.less(padded_rows - last).select(PANEL, last),
        };
        let word = step.floor_divide(self.together) * width + row.remainder(PANEL);
        row.floor_divide(PANEL) * (PANEL * self.depth)
            + word * self.together
            + step.remainder(self.together)
    }

    fn pack(&self, table: &Value, element: ElementType) -> Result<Bytes> {
        let data = interpret::constant(table)?.data().clone();
        let shape = vec![1, self.rows, self.depth / self.together];
        let word = if self.together > 1 { ElementType::U32 } else { table.element() };
        let panels = Matrices::dense(word, shape, data).transposed(&[0, 2, 1]).panels(1);
        Ok(Tensor::new(table.element(), vec![self.count()], panels).bytes_as(element))
    }
}
