//! Reading a model's rows of features, and the lists of numbers in its attributes.

use crate::graph::{Number, Tensor};
use crate::onnx::operators::constant::vector;
use crate::onnx::operators::prelude::*;

/// The first input as `[rows, features]`. A vector is one row.
pub fn rows(call: &Call) -> Result<Value> {
    let input = call.numbers(0)?;
    match input.rank() {
        1 => call.unsqueezed(&input, 0),
        2 => Ok(input),
        rank => invalid!("its input must have one axis or two, but has {rank}"),
    }
}

/// A list attribute, which is empty unless it is given.
pub fn floats(call: &Call, name: &str) -> Result<Vec<f64>> {
    call.attribute_or(name, Vec::new())
}

pub fn require_length(name: &str, found: usize, expected: usize) -> Result<()> {
    if found != expected {
        malformed!("the attribute {name} must have {expected} entries, but has {found}");
    }
    Ok(())
}

/// A list attribute of a known length.
pub fn float_vector(call: &Call, name: &str, length: usize) -> Result<Value> {
    let numbers = floats(call, name)?;
    require_length(name, numbers.len(), length)?;
    Ok(vector(call, F32, &numbers))
}

/// A list attribute that holds `count` rows of one length.
pub fn float_matrix(call: &Call, name: &str, count: usize) -> Result<Value> {
    let numbers = floats(call, name)?;
    if numbers.is_empty() || !numbers.len().is_multiple_of(count) {
        let found = numbers.len();
        malformed!(
            "the attribute {name} must hold {count} rows of one length, but has {found} entries"
        );
    }
    call.reshape(&vector(call, F32, &numbers), &sizes![count, numbers.len() / count])
}

/// A constant vector of an integer type. Its entries are given by their bits.
pub fn table(call: &Call, element: ElementType, entries: impl IntoIterator<Item = u64>) -> Value {
    let numbers =
        Vec::from_iter(entries.into_iter().map(|it| Number::from_i64(element, it as i64)));
    call.constant(Tensor::from_numbers(element, vec![numbers.len()], numbers))
}

/// A constant vector of positions in other tables.
pub fn position_table(call: &Call, positions: impl IntoIterator<Item = usize>) -> Value {
    table(call, U32, positions.into_iter().map(|position| position as u64))
}

/// The entry of a [`position_table`], as an index.
pub fn position_at(table: Operand, index: impl Into<Size>) -> Size {
    Size::data(&table.at([index.into()]))
}

/// Where each of some runs starts if they lie end to end, and where the last one ends.
pub fn starts(call: &Call, lengths: impl Iterator<Item = usize>) -> Value {
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    position_table(call, [0].into_iter().chain(ends))
}

/// The sum of `term(position, number)` over one run, in which `number` counts from 0.
pub fn sum_over_run(
    call: &Call,
    starts: Operand,
    run: &Size,
    term: impl Fn(&Size, &Size) -> Scalar,
) -> Scalar {
    let start = position_at(starts, run);
    call.sum_over(&(position_at(starts, run + 1) - &start), |number| {
        term(&(&start + number), number)
    })
}

/// The rows, which are required to be as long as those of `weights`.
pub fn fitted_to(call: &Call, rows: &Value, weights: &Value) -> Result<Value> {
    let shape = [rows.shape()[0].clone(), weights.shape()[1].clone()];
    call.with_shape(rows, &shape, "the features of the input and of the model")
}

/// The dot product of each row with each row of `weights`.
pub fn dot_products(call: &Call, rows: &Value, weights: &Value) -> Result<Value> {
    call.matmul(&fitted_to(call, rows, weights)?, &call.transpose_matrices(weights)?)
}
