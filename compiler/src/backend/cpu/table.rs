//! A tied table, in the panels that its product reads.

use super::blocks::BLOCK_STEPS;
use super::packing::{Matrices, together};
use super::{LEAST_PANEL, PANEL};
use crate::graph::{ElementType, Size, Tensor};
use crate::schedule::Packing;

/// Each row of the table is a column of a panel.
pub struct TablePanels {
    rows: usize,
    depth: usize,
    /// The elements of a row that lie side by side.
    together: usize,
}

impl TablePanels {
    /// `None` for rows that the product pads.
    pub fn new([rows, depth]: [usize; 2], element: ElementType) -> Option<Self> {
        let together = together(element);
        let is_whole = together == 1 || depth.is_multiple_of(together * BLOCK_STEPS);
        is_whole.then_some(Self { rows, depth, together })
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

    fn pack(&self, table: &Tensor, element: ElementType) -> Vec<u8> {
        let shape = vec![1, self.rows, self.depth / self.together, self.together];
        let order = if self.together > 1 { &[0, 2, 1, 3][..] } else { &[0, 2, 1] };
        Matrices::dense(element, shape, table.bytes_as(element))
            .transposed(order)
            .panels(self.together)
    }
}
