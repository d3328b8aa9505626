//! The operands of products and attention as batches of matrices.

use super::arrangement::Arrangement;
use super::{Lowering, Result};
use crate::graph::{ElementType, Size};
use crate::schedule::{Contraction, Operand, View, permuted};

/// How the axes of an operand make a batch of matrices.
pub struct MatrixAxes {
    pub batch: Vec<usize>,
    pub row: Vec<usize>,
    /// Along a row.
    pub depth: usize,
}

impl MatrixAxes {
    /// For the left operand of a product, and all three of attention. If all batches of a product
    /// share its right operand, they are just more rows.
    pub fn of_left(contraction: &Contraction) -> Self {
        let batch_axes = contraction.operands[1].shape().len() - 2;
        let depth = contraction.operands[0].shape().len() - 1;
        Self { batch: (0..batch_axes).collect(), row: (batch_axes..depth).collect(), depth }
    }

    /// The right operand of a product, transposed.
    pub fn of_right(contraction: &Contraction) -> Self {
        let depth = contraction.operands[1].shape().len() - 2;
        Self { batch: (0..depth).collect(), row: vec![depth + 1], depth }
    }

    /// The numbers of batches and of rows.
    pub fn counts(&self, shape: &[Size]) -> [Size; 2] {
        [&self.batch, &self.row].map(|axes| Size::product(&permuted(shape, axes)))
    }

    /// A view `[batch, row]` of where the rows start.
    pub fn rows_of(&self, view: &View) -> View {
        let shape = view.shape();
        View::new(view.buffer.clone(), &self.counts(&shape), |place| {
            let mut at = vec![Size::from(0); shape.len()];
            for (axes, position) in [&self.batch, &self.row].into_iter().zip(place) {
                for (&axis, index) in axes.iter().zip(position.unflatten(&permuted(&shape, axes))) {
                    at[axis] = index;
                }
            }
            view.offset_at(&at)
        })
    }
}

/// A view with this order and type: the operand's own if it has them, else that of a copy.
pub fn dense(
    lowering: &mut Lowering,
    operand: &Operand,
    order: &[usize],
    element: ElementType,
) -> Result<View> {
    match operand.definition.view() {
        Some(view) if view.buffer.element == element && view.is_dense(order) => Ok(view),
        _ => {
            let arrangement = Arrangement::transposed(operand.shape(), order, element);
            let buffer = arrangement.copy(lowering, operand)?;
            Ok(View::dense(buffer, operand.shape(), order))
        }
    }
}
