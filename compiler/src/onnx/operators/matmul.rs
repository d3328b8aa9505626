//! Products and determinants of matrices.

use super::code::{fresh, updated};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Det", 11, determinant),
    one("Gemm", 1, gemm),
    one("MatMul", 1, |call| {
        call.with_vectors(&call.input(0)?, &call.input(1)?, |a, b| product(call, a, b))
    }),
];

/// Swaps the last two axes if the attribute is set.
pub fn transposed_if(call: &Call, value: Value, attribute: &str) -> Result<Value> {
    if call.flag(attribute)? { call.transpose_matrices(&value) } else { Ok(value) }
}

fn product(call: &Call, left: &Value, right: &Value) -> Result<Value> {
    super::integer_product::product_of_codes(call, left, right)?
        .map_or_else(|| call.matmul(left, right), Ok)
}

pub fn gemm(call: &Call) -> Result<Value> {
    let mut left = call.numbers(0)?;
    let right = call.numbers(1)?;
    // ONNX Runtime takes a vector, which is what `squeeze()` leaves of a batch of one.
    if left.rank() == 1 && !call.flag("transA")? {
        left = call.unsqueezed(&left, 0)?;
    }
    call.dimensions::<2>(&left, "A")?;
    call.dimensions::<2>(&right, "B")?;
    let left = transposed_if(call, left, "transA")?;
    let right = transposed_if(call, right, "transB")?;
    let alpha = call.attribute_or("alpha", 1.0)?;
    let beta = call.attribute_or("beta", 1.0)?;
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
    let matrices = call.widened(&input)?;
    let element = input.element().computed();
    let results = [fresh(input.element(), batch), updated(&matrices, 0)];
    let [determinants, _] = call.routine_results(batch, &[&matrices], results, |code, at, _| {
        let place = |row: &Size, column: &Size| [at, &sizes![row, column]].concat();
        let entry = |row: &Size, column: &Size| Scalar::load_result(1, element, place(row, column));
        let product = code.variable(Scalar::float(element, 1.0));
        code.for_each(order, |code, step| {
            let best = code.counter(&step);
            let later = order - &step - 1;
            code.for_each(&later, |code, offset| {
                let row = &step + offset + 1;
                let is_larger = entry(&row, &step).abs().greater(entry(&best.size(), &step).abs());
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
    })?;
    Ok(determinants)
}
