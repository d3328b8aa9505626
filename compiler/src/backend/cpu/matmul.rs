//! The operands of a matrix product.

use super::gemm::{Gemm, Left, Rows};
use super::operands::{Arithmetic, with_runs};
use super::packing::{Matrices, Right};
use crate::backend::arrangement::Dimension;
use crate::backend::matrix::MatrixAxes;
use crate::backend::{Lowering, Result};
use crate::graph::{Element, Size};
use crate::schedule::{Contraction, Operand, View};

pub fn prepare(
    lowering: &mut Lowering,
    contraction: &Contraction,
    arithmetic: Arithmetic,
) -> Result<Gemm> {
    let [left, right] = &contraction.operands[..] else { unreachable!("a product has two") };
    let axes = MatrixAxes::of_left(contraction);
    let [batches, rows] = axes.counts(left.shape());
    let depth = &left.shape()[axes.depth];
    let run = depth.ceiling_divide(arithmetic.run_multiple()) * arithmetic.run_multiple();
    let left = axes.rows_of(&left_view(lowering, left, arithmetic, &run)?);

    let right = if let Some(codes) = Right::of_codes(lowering, right)? {
        codes
    } else if right.value.is_constant() && !right.value.count().is(0) {
        Matrices::of(&right.value)?.with_one_batch_axis().pack(lowering, contraction, arithmetic)?
    } else {
        let view = with_runs(lowering, right, right.value.element().computed())?;
        Right::Rows(View::new(view.buffer.clone(), &[batches.clone(), run.clone()], |place| {
            let mut at = place[0].unflatten(&right.shape()[..axes.batch.len()]);
            at.extend([place[1].clone(), 0.into()]);
            place[1].less(depth).select(view.offset_at(&at), -1)
        }))
    };
    Ok(Gemm {
        chip: lowering.chip,
        arithmetic,
        batches,
        rows,
        columns: contraction.columns.clone(),
        segments: 1,
        run,
        skips_padding: false,
        left: Left::Rows(Rows { left }),
        right,
    })
}

/// The left operand in the kernel's type, with each row padded to `run`.
fn left_view(
    lowering: &mut Lowering,
    left: &Operand,
    arithmetic: Arithmetic,
    run: &Size,
) -> Result<View> {
    let shape = left.shape();
    if arithmetic.reads(left) && shape.last() == Some(run) {
        return with_runs(lowering, left, arithmetic.left);
    }
    let mut dimensions = Vec::from_iter((0..shape.len()).map(|it| Dimension::over(shape, [it])));
    dimensions[shape.len() - 1].extent = run.clone();
    let arrangement = arithmetic.arrangement(shape.len(), dimensions);
    Ok(View::row_major(arrangement.copy(lowering, left)?, &arrangement.shape()))
}
