//! A tied table, in the order that its product reads.

use super::CHUNK_BYTES;
use super::operands::{LINE_BYTES, weight_row_group};
use crate::backend::arrangement::zero_padded;
use crate::graph::{Element, ElementType, Size, Tensor};
use crate::schedule::Packing;
use migx_dense::{CODE_SLICE, CODE_TILE, Layout};

/// Rows with the padding that weights have.
pub struct TableRows {
    padded: [usize; 2],
}

/// Codes of 8 bits, as `migx_dense::code_fragments` deals them out.
pub struct TableFragments {
    pub rows: usize,
    pub depth: usize,
}

impl TableRows {
    /// For a product that stores its weights as `element`.
    pub fn new([rows, depth]: [usize; 2], element: ElementType) -> Self {
        let unit = if depth * element.width() >= LINE_BYTES { LINE_BYTES } else { CHUNK_BYTES };
        let group = weight_row_group(element);
        let depth = depth.next_multiple_of(unit / element.width());
        Self { padded: [rows.next_multiple_of(group), depth] }
    }
}

impl Packing for TableRows {
    fn count(&self) -> usize {
        self.padded.iter().product()
    }

    fn offset(&self, at: &[Size]) -> Size {
        &at[0] * self.padded[1] + &at[1]
    }

    fn pack(&self, table: &Tensor, element: ElementType) -> Vec<u8> {
        let from = (&table.bytes_as(element)[..], &Layout::row_major(table.shape()));
        zero_padded(from, element.width(), table.shape(), &self.padded)
    }
}

impl TableFragments {
    fn slices(&self) -> usize {
        self.depth.div_ceil(CODE_SLICE)
    }
}

impl Packing for TableFragments {
    fn count(&self) -> usize {
        self.rows.next_multiple_of(CODE_TILE) * self.slices() * CODE_SLICE
    }

    fn offset(&self, at: &[Size]) -> Size {
        // Within a tile and a slice, each bit of the row and of the step moves a code this far.
        const ROW_BITS: [usize; CODE_TILE.ilog2() as usize] = [128, 256, 512, 16];
        const STEP_BITS: [usize; CODE_SLICE.ilog2() as usize] = [2, 32, 64, 1, 4, 8];
        let [row, step] = at else { unreachable!("a table has two axes") };
        let slice = row.floor_divide(CODE_TILE) * self.slices() + step.floor_divide(CODE_SLICE);
        let mut offset = slice * (CODE_TILE * CODE_SLICE);
        for (index, distances) in [(row, &ROW_BITS[..]), (step, &STEP_BITS[..])] {
            for (bit, &distance) in distances.iter().enumerate() {
                offset = offset + index.floor_divide(1_usize << bit).remainder(2) * distance;
            }
        }
        offset
    }

    fn pack(&self, table: &Tensor, _: ElementType) -> Vec<u8> {
        migx_dense::code_fragments(table.data(), 8, self.depth, self.slices())
    }
}
