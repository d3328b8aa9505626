//! Rotary position embeddings.

use super::attention::{merge_heads, split_heads};
use super::gather::gather;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("RotaryEmbedding", 23, |call| {
    let angles = |position| match call.given(3, Call::integers)? {
        Some(positions) => rows_at(call, &call.floats(position)?, &positions),
        None => call.floats(position),
    };
    embed(call, &call.floats(0)?, [angles(1)?, angles(2)?])
})];

/// The rows of a cache of cosines or sines.
pub fn rows_at(call: &Call, cache: &Value, positions: &Value) -> Result<Value> {
    call.dimensions::<2>(cache, "a cache of cosines or sines")?;
    gather(call, cache, positions, 0)
}

/// The operator, given the cosines and sines of its positions.
pub fn embed(call: &Call, input: &Value, angles: [Value; 2]) -> Result<Value> {
    let heads = call.attribute_or("num_heads", 0i64)?;
    let width = call.attribute_or("rotary_embedding_dim", 0i64)?;
    let [_, _, half] = &call.dimensions(&angles[0], "the cosines")?;
    let heads = match input.shape() {
        [_, _, hidden] if heads <= 0 => hidden.floor_divide(half * 2),
        _ => heads.into(),
    };
    let by_head = split_heads(call, input, &heads)?;
    let width = if width > 0 { width.into() } else { by_head.shape()[3].clone() };
    // Of angles for whole heads, the first ones serve.
    let is_for_heads = half * 2 == by_head.shape()[3] && width.at_most(half * 2);
    let half = &if is_for_heads { width.floor_divide(2) } else { half.clone() };
    let used = |angles: &Value| match angles.shape() {
        [_, _, all] if is_for_heads && half.at_most(all) => {
            call.narrow(angles, 2, 0.into(), half.clone())
        }
        _ => Ok(angles.clone()),
    };
    let angles = [used(&angles[0])?, used(&angles[1])?];
    call.require_equal(&width, &(half * 2), "the rotated width and twice that of the cosines")?;
    let rotated = rotate(call, &by_head, &angles, call.flag("interleaved")?)?;
    if input.rank() == 3 { merge_heads(call, &rotated) } else { Ok(rotated) }
}

/// Rotates pairs of the first features of `[batch, heads, steps, features]` by the angles whose
/// cosines and sines are `[batch, steps, pairs]`.
pub fn rotate(call: &Call, input: &Value, angles: &[Value; 2], interleaved: bool) -> Result<Value> {
    let [batch, _, steps, features] = &call.dimensions(input, "its input")?;
    let [_, _, pairs] = &call.dimensions(&angles[0], "the cosines")?;
    let width = pairs * 2;
    call.require_at_most(&width, features, "it cannot rotate {} of {} features")?;
    let [cosines, sines] = angles.each_ref().map(|angles| {
        call.broadcast(&call.cast(angles, input.element())?, &sizes![batch, steps, pairs])
    });
    call.map(input.element(), input.shape(), &[input, &cosines?, &sines?], |at, operands| {
        let feature = &at[3];
        let (pair, is_second, apart) = match interleaved {
            true => (feature.floor_divide(2), feature.remainder(2), Size::from(1)),
            false => (feature.remainder(pairs), feature.floor_divide(pairs), pairs.clone()),
        };
        let own = operands[0].at(at);
        let angle = sizes![&at[0], &at[2], pair];
        let other = operands[0].at(replaced(at, 3, feature + &apart - &is_second * apart * 2));
        let sign = Scalar::size(is_second * 2 - 1).cast(own.element());
        let rotated = &own * operands[1].at(angle.clone()) + other * operands[2].at(angle) * sign;
        rotated.only_if(&Scalar::test(feature.less(width)), own)
    })
}
