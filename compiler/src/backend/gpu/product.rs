//! Matrix products and convolutions, brought to one form.

use super::prologue::Prologue;
use super::windows::{MOST_AXES, Windows};
use super::{Codes, Multiplier};
use crate::backend::matrix::MatrixAxes;
use crate::backend::{Lowering, Result, epilogue};
use crate::emit::Kernel;
use crate::graph::{Operation, Size};
use crate::schedule::{Contraction, Definition, Role, View};

/// With this few multiplications for each sum, row or batch, tiles would be mostly padding.
const TRIVIAL_DEPTH: usize = 4;
const TRIVIAL_ROW: usize = 32;
const TRIVIAL_BATCH: usize = 512;

/// For each of the batches, `left` [rows, depth] times the transpose of `right` [columns, depth].
/// The batches of a convolution are its groups.
pub struct Product {
    pub multiplier: Multiplier,
    pub batches: Size,
    pub rows: Size,
    pub columns: Size,
    /// Whole chunks.
    pub depth: Size,
    pub left: View,
    pub right: Right,
    /// For a convolution: the taps that make up each row of `left`.
    pub windows: Option<Windows>,
    /// What `left` has yet to go through.
    pub prologue: Option<Prologue>,
    /// If there is one, a single row must be computed from this, and is not in `left`.
    pub norm: Option<Definition>,
    /// The right operand of the contraction's sibling.
    pub sibling: Option<Right>,
}

#[derive(Clone)]
pub enum Right {
    Rows(View),
    Codes(Codes),
}

impl Right {
    pub fn view(&self) -> Option<&View> {
        if let Self::Rows(view) = self { Some(view) } else { None }
    }
}

impl Product {
    /// Packs or copies the operands that templates cannot read where they are. Gives `None`,
    /// having done nothing, if this is no product, if plain loops are the better choice, or if
    /// it is left to the method that takes prologues.
    pub fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        match Prologue::of(Multiplier::of(lowering.chip, contraction), contraction) {
            Some(_) => Ok(None),
            None => Self::with_prologue(lowering, contraction),
        }
    }

    pub(super) fn with_prologue(
        lowering: &mut Lowering,
        contraction: &Contraction,
    ) -> Result<Option<Self>> {
        let multiplier = Multiplier::of(lowering.chip, contraction);
        if contraction.attention().is_some() || is_trivial(contraction) {
            return Ok(None);
        }
        match contraction.window() {
            Some((groups, axes)) if axes.len() <= MOST_AXES => {
                let prologue = Prologue::of(multiplier, contraction);
                let windows = match &prologue {
                    Some(prologue) => Windows::in_place(prologue.view(), axes),
                    None => Windows::prepare(lowering, contraction, axes, groups)?,
                };
                Ok(Some(Self {
                    multiplier,
                    batches: groups.into(),
                    rows: contraction.rows.clone(),
                    columns: contraction.columns.floor_divide(groups),
                    depth: windows.depth().extent,
                    left: windows.starts(groups, &contraction.rows),
                    right: Right::Rows(windows.weights(lowering, contraction, groups)?),
                    windows: Some(windows),
                    prologue,
                    norm: None,
                    sibling: None,
                }))
            }
            _ if matches!(contraction.node.operation, Operation::MatMul) => {
                Self::matmul(lowering, contraction, multiplier).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn matmul(
        lowering: &mut Lowering,
        contraction: &Contraction,
        multiplier: Multiplier,
    ) -> Result<Self> {
        let operands = &contraction.operands;
        let axes = [MatrixAxes::of_left(contraction), MatrixAxes::of_right(contraction)];
        let [batches, rows] = axes[0].counts(operands[0].shape());
        let sibling = contraction.sibling().map(|it| Self::matmul(lowering, it, multiplier));
        let sibling = sibling.transpose()?.map(|product| product.right);
        let codes = Codes::of(lowering, multiplier, &operands[1])?;
        let mut matrices = |position: usize| {
            let operand = &operands[position];
            multiplier.in_place(operand, position, &axes[position]).map(Ok).unwrap_or_else(|| {
                let dimensions = axes[position].dimensions(operand.shape());
                multiplier.arranged(lowering, operand, position, dimensions)
            })
        };
        let chunk = multiplier.chunk();
        Ok(Self {
            multiplier,
            batches,
            rows,
            columns: contraction.columns.clone(),
            depth: operands[0].shape()[axes[0].depth].ceiling_divide(chunk) * chunk,
            left: matrices(0)?,
            right: match codes {
                Some(codes) => Right::Codes(codes),
                None => Right::Rows(matrices(1)?),
            },
            windows: None,
            prologue: None,
            norm: operands[0].is_norm.then(|| operands[0].definition.clone()),
            sibling,
        })
    }

    /// The windows, unless each row of `left` is one run of memory.
    pub fn scattered_rows(&self) -> Option<&Windows> {
        self.windows.as_ref().filter(|windows| !windows.is_pointwise())
    }

    pub fn has_packed_weights(&self) -> bool {
        self.right.view().is_none_or(|view| matches!(view.buffer.role, Role::Packed(_)))
    }

    /// Starts a kernel whose epilogue takes up to `most_columns` adjacent columns.
    pub fn kernel(
        &self,
        mut kernel: Kernel,
        contraction: &Contraction,
        threads: usize,
        most_columns: usize,
    ) -> Kernel {
        let shape = [&self.batches, &self.rows, &self.columns];
        let place = |[batch, row, column]: [Size; 3]| match self.windows {
            Some(_) => [row, batch * &self.columns + column],
            None => [batch * &self.rows + row, column],
        };
        let epilogue =
            epilogue::generate_vector(&mut kernel, contraction, shape, most_columns, place);
        if let Some(sibling) = contraction.sibling() {
            let epilogue = epilogue::Epilogue::new(kernel.bindings(), sibling);
            epilogue.generate(&mut kernel, "finish_sibling", sibling);
        }
        kernel.add(self.multiplier.common(threads, epilogue));
        if let Right::Codes(codes) = &self.right {
            kernel.parameters.loads_weights_early = true;
            kernel.add(codes.clone());
        }
        kernel
    }
}

pub(super) fn is_trivial(contraction: &Contraction) -> bool {
    let [left, right] = [0, 1].map(|operand| contraction.operands[operand].shape());
    let is_small = |for_row: Size, rows: &Size| {
        for_row.at_most(TRIVIAL_ROW) || (for_row * rows).at_most(TRIVIAL_BATCH)
    };
    if let Operation::Convolution(convolution) = &contraction.node.operation {
        return is_small(Size::product(right).floor_divide(convolution.groups), &contraction.rows);
    }
    let matrix = &right[right.len() - 2..];
    let [_, rows] = MatrixAxes::of_left(contraction).counts(left);
    matrix[0].at_most(TRIVIAL_DEPTH) || is_small(Size::product(matrix), &rows)
}
