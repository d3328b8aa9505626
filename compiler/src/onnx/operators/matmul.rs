//! Products and determinants of matrices.

use super::axes::sizes;
use super::code::{code, fresh};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Det", 11, determinant),
    one("Gemm", 1, gemm),
    one("MatMul", 1, |call| {
        with_vectors(call, &call.input(0)?, &call.input(1)?, |a, b| product(call, a, b))
    }),
];

/// Applies a product of matrices to operands that may be vectors, as NumPy does.
pub fn with_vectors(
    call: &Call,
    left: &Value,
    right: &Value,
    product: impl FnOnce(&Value, &Value) -> Result<Value>,
) -> Result<Value> {
    let (is_row, is_column) = (left.rank() == 1, right.rank() == 1);
    let left = if is_row { call.unsqueezed(left, 0)? } else { left.clone() };
    let right = if is_column { call.unsqueezed(right, 1)? } else { right.clone() };
    call.require_rank(&left, 1, "the first operand")?;
    call.require_rank(&right, 1, "the second operand")?;
    let result = product(&left, &right)?;
    let added = [(is_row, result.rank() - 2), (is_column, result.rank() - 1)];
    let added: Vec<usize> =
        added.iter().filter(|(is_added, _)| *is_added).map(|(_, axis)| *axis).collect();
    call.squeezed(&result, &added)
}

/// Swaps the last two axes if the attribute is set.
pub fn transposed_if(call: &Call, value: Value, attribute: &'static str) -> Result<Value> {
    if call.flag(attribute)? { call.transpose_matrices(&value) } else { Ok(value) }
}

fn product(call: &Call, left: &Value, right: &Value) -> Result<Value> {
    super::integer_product::product_of_codes(call, left, right)?
        .map_or_else(|| call.matmul(left, right), Ok)
}

pub fn gemm(call: &Call) -> Result<Value> {
    let (mut left, right) = (call.numbers(0)?, call.numbers(1)?);
    // ONNX Runtime takes a vector, which is what `squeeze()` leaves of a batch of one.
    if left.rank() == 1 && !call.flag("transA")? {
        left = call.unsqueezed(&left, 0)?;
    }
    call.dimensions::<2>(&left, "A")?;
    call.dimensions::<2>(&right, "B")?;
    let (left, right) =
        (transposed_if(call, left, "transA")?, transposed_if(call, right, "transB")?);
    let (alpha, beta) = (call.attribute_or("alpha", 1.0)?, call.attribute_or("beta", 1.0)?);
    if left.element().is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        unsupported!("integers with an alpha or a beta that is not whole");
    }
    let product = call.scaled(&product(call, &left, &right)?, alpha)?;
    let bias = call.given(2, Call::numbers)?.filter(|_| beta != 0.0);
    call.biased(&product, bias.map(|bias| call.scaled(&bias, beta)).transpose()?.as_ref())
}

/// Gaussian elimination with partial pivoting, one matrix to a thread.
fn determinant(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let [batch @ .., order, columns] = input.shape() else { invalid!("its input needs two axes") };
    call.require_equal(order, columns, "the sides of a square matrix")?;
    let (matrices, element) = (call.widened(&input)?, input.element().computed());
    let results = vec![fresh(input.element(), batch), super::code::updated(&matrices, 0)];
    let results = call.routine(batch, &[&matrices], results, |at, _| {
        let place = |row: &Size, column: &Size| [at, &sizes![row, column]].concat();
        let entry = |row: &Size, column: &Size| Scalar::load_result(1, element, place(row, column));
        code(call, |code| {
            let product = code.variable(Scalar::float(element, 1.0));
            code.for_each(order, |code, step| {
                let (best, later) = (code.counter(&step), order - &step - 1);
                code.for_each(&later, |code, offset| {
                    let row = &step + offset + 1;
                    let is_larger =
                        entry(&row, &step).abs().greater(entry(&best.size(), &step).abs());
                    code.when(is_larger, |code| code.set(best, Scalar::size(row)));
                });
                code.for_each(order, |code, column| {
                    let displaced = code.variable(entry(&step, &column));
                    code.store(1, place(&step, &column), entry(&best.size(), &column));
                    code.store(1, place(&best.size(), &column), displaced.get());
                });
                let pivot = code.variable(entry(&step, &step)).get();
                let is_in_place = best.get().equal(Scalar::size(&step));
                code.set(product, product.get() * pivot.when(&is_in_place, pivot.negated()));
                code.for_each(&later, |code, offset| {
                    let row = &step + offset + 1;
                    let factor = (entry(&row, &step) / &pivot).when(&pivot.equal(0.0).not(), 0.0);
                    let factor = code.variable(factor).get();
                    code.for_each(&later, |code, offset| {
                        let column = &step + offset + 1;
                        let reduced = entry(&row, &column) - factor * entry(&step, &column);
                        code.store(1, place(&row, &column), reduced);
                    });
                });
            });
            code.store(0, at, product.get());
        })
    });
    Ok(results?.remove(0))
}
