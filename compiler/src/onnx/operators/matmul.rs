//! Matrix products.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Gemm", 1, gemm),
    one("MatMul", 1, |call| {
        with_vectors(call, &call.input(0)?, &call.input(1)?, |a, b| call.matmul(a, b))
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

fn gemm(call: &Call) -> Result<Value> {
    let (left, right) = (call.numbers(0)?, call.numbers(1)?);
    call.dimensions::<2>(&left, "A")?;
    call.dimensions::<2>(&right, "B")?;
    let (left, right) =
        (transposed_if(call, left, "transA")?, transposed_if(call, right, "transB")?);
    let (alpha, beta) = (call.attribute_or("alpha", 1.0)?, call.attribute_or("beta", 1.0)?);
    if left.element().is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        unsupported!("integers with an alpha or a beta that is not whole");
    }
    let product = call.scaled(&call.matmul(&left, &right)?, alpha)?;
    let bias = call.given(2, Call::numbers)?.filter(|_| beta != 0.0);
    call.biased(&product, bias.map(|bias| call.scaled(&bias, beta)).transpose()?.as_ref())
}
