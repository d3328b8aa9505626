//! A tied table, in the panels that its product reads.

use super::blocks::BLOCK_STEPS;
use super::packing::{Matrices, together};
use super::{LEAST_PANEL, PANEL};
use crate::graph::{ElementType, Size, Tensor};
use crate::schedule::Packing;

/// Each row of the table is a column of a panel.
pub struct TablePanels {
    rows: usize,
    /// With the padding that the product gives it.
    depth: usize,
    /// The elements of a row that lie side by side.
    together: usize,
}

impl TablePanels {
    /// A product that unpacks the table as codes needs no whole blocks.
    pub fn new([rows, depth]: [usize; 2], element: ElementType, is_unpacked: bool) -> Self {
        let together = together(element);
        let multiple = if together > 1 && !is_unpacked { together * BLOCK_STEPS } else { together };
        Self { rows, depth: depth.next_multiple_of(multiple), together }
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
        let mut data = table.bytes_as(element);
        if table.shape()[1] != self.depth {
            let rows = Matrices::dense(element, table.shape().to_vec(), data);
            data = rows.padded(&[self.rows, self.depth]).into();
        }
        let shape = vec![1, self.rows, self.depth / self.together, self.together];
        let order = if self.together > 1 { &[0, 2, 1, 3][..] } else { &[0, 2, 1] };
        let words = Matrices::dense(element, shape, data).transposed(order);
        words.panels(self.together)
    }
}
