//! Matrix products.

use super::gemm::Gemm;
use super::operands::{Arithmetic, padded_copy, with_runs};
use super::packing::{Matrices, Right, quantized};
use crate::graph::{Element, Size, Value};
use crate::schedule::{Contraction, Kernel, Lowering, Result, View};

const ROWS: &str = include_str!("../../../kernels/cpu/rows.h");

pub fn lower(lowering: &Lowering, job: &Contraction, arithmetic: Arithmetic) -> Result<()> {
    let (left, right) = (&job.node.operands[0], &job.node.operands[1]);
    // Under one right operand, all batches are rows of one product.
    let (batch, rest) = left.shape().split_at(right.rank() - 2);
    let (depth, rows) = rest.split_last().expect("a product has axes");
    let run = arithmetic.padded(depth);
    let view = left_view(lowering, left, arithmetic, &run)?;
    let define_left = |kernel: &mut Kernel| {
        let (matrix, row) = (kernel.index(Size::product(batch)), kernel.index(Size::product(rows)));
        let at = [
            Size::from(&matrix).unflatten(batch),
            Size::from(&row).unflatten(rows),
            vec![0.into()],
        ];
        kernel.size_function("left_offset", &[&matrix, &row], &view.offset(&at.concat()));
        kernel.input("LEFT", &view.buffer);
        kernel.include(ROWS);
    };

    let (right_view, right_offset);
    let right = if let Some(packed) = quantized(lowering, right)? {
        packed
    } else if right.is_constant() && !right.count().is(0) {
        matrices(right)?.pack(lowering, arithmetic)?
    } else {
        right_view = with_runs(lowering, right, right.element().computed())?;
        right_offset = |matrix: &Size, inner: &Size| {
            let at = [matrix.unflatten(batch), vec![inner.clone(), 0.into()]].concat();
            inner.less(depth).select(right_view.offset(&at), -1)
        };
        Right::Rows(right_view.buffer.clone(), &right_offset)
    };
    let gemm = Gemm {
        kind: "matmul",
        arithmetic,
        batches: Size::product(batch),
        are_groups: false,
        rows: Size::product(rows),
        columns: job.columns.clone(),
        segments: 1,
        run,
        right,
        left: &define_left,
    };
    gemm.launch(lowering, job)
}

fn left_view(
    lowering: &Lowering,
    left: &Value,
    arithmetic: Arithmetic,
    run: &Size,
) -> Result<View> {
    let (mut shape, last) = (left.shape().to_vec(), left.rank() - 1);
    if left.element().computed() == arithmetic.left && shape[last] == *run {
        return with_runs(lowering, left, arithmetic.left);
    }
    let depth = std::mem::replace(&mut shape[last], run.clone());
    let source = |at: &[Size]| (at.to_vec(), at[last].less(&depth));
    Ok(View::row_major(padded_copy(lowering, left, arithmetic, (&shape, &[]), source)?, &shape))
}

/// A constant with exactly one batch axis.
fn matrices(right: &Value) -> Result<Matrices> {
    let mut matrices = Matrices::of(right)?;
    if let [batch @ .., depth, columns] = &matrices.shape[..]
        && batch.len() > 1
    {
        let shape = vec![batch.iter().product(), *depth, *columns];
        matrices = Matrices::dense(matrices.element, shape, matrices.padded(&matrices.shape));
    }
    Ok(if right.rank() == 2 { matrices.split_first(1) } else { matrices })
}
