//! Normalizations together with the sums that lead into them.

use crate::onnx::operators::activation::swish;
use crate::onnx::operators::gather::gather;
use crate::onnx::operators::normalization::{
    Standardized, affine, standardized, standardized_groups, unit_mean_square,
};
use crate::onnx::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    many("EmbedLayerNormalization", 1, embed),
    one("GroupNorm", 1, group_normalization),
    many("SkipLayerNormalization", 1, |call| {
        let (sum, epsilon) = skip_sum(call, 4)?;
        let Standardized { value, mean, inverse_deviation } =
            standardized(call, &sum, &[sum.rank() - 1], epsilon)?;
        let output =
            affine(call, &value, &call.floats(2)?, call.optional(3)?.as_ref(), sum.element())?;
        Ok(vec![output, mean, inverse_deviation, sum])
    }),
    many("SkipSimplifiedLayerNormalization", 1, |call| {
        let (sum, epsilon) = skip_sum(call, 3)?;
        let (value, factor) = unit_mean_square(call, &sum, &[sum.rank() - 1], epsilon)?;
        let output = affine(call, &value, &call.floats(2)?, None, sum.element())?;
        Ok(vec![output, call.filled(factor.element(), factor.shape(), 0.0)?, factor, sum])
    }),
];

const EPSILON: f64 = 1e-12;

/// The input plus its bias and the skip, and epsilon. In that order, the sums fuse into the matrix
/// product that made the input.
fn skip_sum(call: &Call, bias: usize) -> Result<(Value, f64)> {
    let input = call.floats(0)?;
    call.require_rank(&input, 1, "its input")?;
    let sum =
        call.biased(&call.biased(&input, call.optional(bias)?.as_ref())?, Some(&call.input(1)?))?;
    Ok((sum, call.attribute_or("epsilon", EPSILON)?))
}

fn embed(call: &Call) -> Result<Vec<Value>> {
    let words = call.integers(0)?;
    let [batch, steps] = &call.dimensions(&words, "the word ids")?;
    let look_up = |table: usize, ids: &Value| {
        call.dimensions::<2>(&call.floats(table)?, "an embedding")?;
        gather(call, &call.input(table)?, ids, 0)
    };
    let positions =
        call.given(8, Call::integers)?.map_or_else(|| call.positions(steps, 1, 2), Ok)?;
    let mut sum = call.biased(&look_up(2, &words)?, Some(&look_up(3, &positions)?))?;
    if let Some(segments) = call.given(1, Call::integers)? {
        sum = call.biased(&sum, Some(&look_up(4, &segments)?))?;
    }
    let value = standardized(call, &sum, &[2], call.attribute_or("epsilon", EPSILON)?)?.value;
    let output = affine(call, &value, &call.floats(5)?, Some(&call.floats(6)?), sum.element())?;
    // It says only whether the second output is wanted.
    call.attribute::<i64>("mask_index_type")?;
    let mask = call.given(7, Call::integers)?.unwrap_or_else(|| call.integer(I32, 0));
    let is_set =
        call.formula_to(I32, [&call.broadcast(&mask, words.shape())?], |[mask]| mask.equal(1.0))?;
    let lengths = call.reshape(&call.reduce(Reduction::Sum, &is_set, &[1])?, &sizes![batch])?;
    Ok(vec![output, lengths, sum])
}

fn group_normalization(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let channels = if call.attribute_or("channels_last", true)? { 3 } else { 1 };
    call.dimensions::<4>(&input, "its input")?;
    let groups = call.count("groups", None)?;
    let value = standardized_groups(call, &call.move_axis(&input, channels, 1)?, groups)?;
    let scale = call.along(&call.floats(1)?, 1, &value)?;
    let bias = call.along(&call.floats(2)?, 1, &value)?;
    let value = affine(call, &value, &scale, Some(&bias), value.element())?;
    let activates = call.flag("activation")?;
    let value = call
        .formula_to(input.element(), [&value], |[x]| if activates { swish(x, 1.0) } else { x })?;
    call.move_axis(&value, 1, channels)
}
