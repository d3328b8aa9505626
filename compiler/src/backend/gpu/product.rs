//! Matrix products and convolutions, brought to one form.

use super::Job;
use super::few_rows::{Codes, MOST_ROWS};
use super::format::Format;
use super::matrix::{Axes, Matrix};
use super::windows::Windows;
use crate::graph::{ElementType, Operation, Size, Tensor};
use crate::schedule::{Kernel, Result};

/// With this few multiplications for each sum, row or batch, tiles would be mostly padding.
const TRIVIAL_DEPTH: usize = 4;
const TRIVIAL_ROW: usize = 32;
const TRIVIAL_BATCH: usize = 512;

/// For each of the batches, `left` [rows, depth] times the transpose of `right` [columns, depth].
/// The batches of a convolution are its groups.
pub struct Product<'j, 'l> {
    pub job: Job<'j, 'l>,
    pub batches: Size,
    pub rows: Size,
    pub columns: Size,
    /// Whole chunks.
    pub depth: Size,
    pub left: Matrix,
    /// With `codes`, this is filled only when there are many rows.
    pub right: Matrix,
    /// The taps that make up each row of `left`, unless a row is one run of memory.
    pub windows: Option<Windows>,
    /// The same for a convolution whose rows are single runs.
    pub pointwise: Option<Windows>,
    pub codes: Option<Codes>,
}

impl<'j, 'l> Product<'j, 'l> {
    /// Packs or copies the operands that templates cannot read where they are. Returns `None`,
    /// having done nothing, if plain loops are the better choice.
    pub fn prepare(mut job: Job<'j, 'l>) -> Result<Option<Self>> {
        let node = &job.contraction.node;
        if is_trivial(job) {
            return Ok(None);
        }
        let [left, right] = [0, 1].map(|operand| job.lowering.constant(&node.operands[operand]));
        let constants = [left?, right?];
        if job.format == Format::F16 && constants.iter().flatten().any(overflows_half) {
            job.format = Format::F32;
        }
        match &node.operation {
            Operation::Convolution(convolution) => {
                Self::convolution(job, convolution, constants[1].as_ref())
            }
            _ => Self::matmul(job, &constants).map(Some),
        }
    }

    fn matmul(job: Job<'j, 'l>, constants: &[Option<Tensor>; 2]) -> Result<Self> {
        let operands = &job.contraction.node.operands;
        let (left, right) = (operands[0].shape(), operands[1].shape());
        // If all batches share the right operand, they are just more rows.
        let batch: Vec<usize> = (0..right.len() - 2).collect();
        let row: Vec<usize> = (batch.len()..left.len() - 1).collect();
        let (batches, rows) = left[..left.len() - 1].split_at(batch.len());
        let (batches, rows) = (Size::product(batches), Size::product(rows));
        let axes = [
            Axes { batch: batch.clone(), row, depth: left.len() - 1 },
            Axes { batch, row: vec![right.len() - 1], depth: right.len() - 2 },
        ];
        let matrix = |operand: usize, guard: Size| {
            let (value, element) = (&operands[operand], job.format.element(operand));
            if let Some(matrix) = Matrix::in_place(job, value, element, &axes[operand])? {
                return Ok(matrix);
            }
            let walks = axes[operand].walks(value.shape());
            Matrix::arranged(job, (value, constants[operand].as_ref()), element, walks, &guard)
        };
        let (codes, chunk) = (Codes::of(job, &operands[1])?, job.format.chunk());
        let needs_right =
            if codes.is_some() { Size::from(MOST_ROWS).less(&rows) } else { 1.into() };
        Ok(Self {
            job,
            columns: job.contraction.columns.clone(),
            depth: left[left.len() - 1].ceiling_divide(chunk) * chunk,
            left: matrix(0, 1.into())?,
            right: matrix(1, needs_right)?,
            windows: None,
            pointwise: None,
            batches,
            rows,
            codes,
        })
    }

    /// The row and column of the contraction's result for a place in this product.
    pub fn result_place(&self, [batch, row, column]: [Size; 3]) -> [Size; 2] {
        match self.job.contraction.node.operation {
            Operation::Convolution(_) => [row, batch * &self.columns + column],
            _ => [batch * &self.rows + row, column],
        }
    }

    /// Defines what both templates for products take.
    pub(super) fn bind(&self, kernel: &mut Kernel, right: &Matrix) {
        kernel.define("IS_BATCHED", u8::from(!self.batches.is(1)));
        kernel.define("RIGHT_IS_WEIGHT", u8::from(right.is_weight));
        kernel.size("ROWS", &self.rows);
        kernel.size("COLUMNS", &self.columns);
        kernel.size("DEPTH", &self.depth);
        self.left.bind(kernel, "left");
        right.bind(kernel, "right");
    }

    pub(super) fn result_shape(&self) -> [&Size; 3] {
        [&self.batches, &self.rows, &self.columns]
    }
}

fn is_trivial(job: Job) -> bool {
    let node = &job.contraction.node;
    let (left, right) = (node.operands[0].shape(), node.operands[1].shape());
    let (for_row, rows) = match &node.operation {
        Operation::Convolution(convolution) => {
            let for_group = Size::product(right).floor_divide(convolution.groups);
            (for_group, job.contraction.rows.clone())
        }
        _ => {
            let batch_axes = right.len() - 2;
            (Size::product(&right[batch_axes..]), Size::product(&left[batch_axes..left.len() - 1]))
        }
    };
    let is_shallow = matches!(node.operation, Operation::MatMul)
        && right[right.len() - 2].at_most(TRIVIAL_DEPTH);
    is_shallow || for_row.at_most(TRIVIAL_ROW) || (for_row * rows).at_most(TRIVIAL_BATCH)
}

pub(super) fn overflows_half(tensor: &Tensor) -> bool {
    tensor.element() == ElementType::F32 && migx_dense::overflows_half(tensor.data())
}
