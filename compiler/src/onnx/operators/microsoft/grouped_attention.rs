//! GroupQueryAttention, whose cache may be longer than what it holds.

use super::attention::{refuse_flags, scale};
use crate::onnx::operators::attention::{
    Reach, capped, is_within, masked, merge_heads, mixed, scores, split_heads, weights,
};
use crate::onnx::operators::normalization::{affine, unit_mean_square};
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::{rotary, slice};

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, grouped_attention)
    .note("Without a quantised or sliding cache, `query_seqlens` or `output_qk`.")];

fn grouped_attention(call: &Call) -> Result<Vec<Value>> {
    refuse_flags(call, &["qk_output", "kv_cache_bit_width"])?;
    if call.flag("sliding_window_cache")? {
        unsupported!("a sliding cache; export with `--extra_options windowed_kv_cache=false`");
    }
    for name in ["k_quant_type", "v_quant_type"] {
        if call.attribute_or(name, "NONE")? != "NONE" {
            unsupported!("a quantised cache");
        }
    }
    let [mut query, mut key, value] = projections(call)?;
    let [batch, _, steps, _] = &call.dimensions(&query, "the query")?;
    call.require_equal(steps, &key.shape()[2], "the numbers of queries and new keys")?;

    // The first run of a sequence starts at zero, even if some of its entries are padded.
    let total = call.dimension(&call.size(6)?, "the total length")?;
    let is_later = steps.equal(&total).not();
    let last = call.reshape(&call.cast(&call.integers(5)?, I64)?, &sizes![batch])?;
    let lengths = call.map(I64, last.shape(), &[&last], |at, operands| {
        Scalar::size(operands[0].at(at).checked(&total, call.fault("seqlens_k")) + 1)
    })?;
    call.require_at_most(steps, &total, "it has {} steps, but a total length of {}")?;
    let starts = call.formula([&lengths], |[length]| {
        (length - Scalar::size(steps)).maximum(0.0) * Scalar::size(&is_later)
    })?;

    let positions = call.given(9, Call::integers)?;
    let interleaved = call.flag("rotary_interleaved")?;
    let caches = [call.given(7, Call::floats)?, call.given(8, Call::floats)?];
    if call.flag("do_rotary")? {
        let [Some(cosines), Some(sines)] = &caches else {
            invalid!("do_rotary needs cosines and sines")
        };
        let positions = rotary_positions(call, positions, &starts, steps, &is_later)?;
        let rows = |cache| rotary::rows_at(call, cache, &positions);
        let angles = [rows(cosines)?, rows(sines)?];
        query = rotary::rotate(call, &query, &angles, interleaved)?;
        key = rotary::rotate(call, &key, &angles, interleaved)?;
    }
    let key = cached(call, 3, &key, &starts, &total)?;
    let value = cached(call, 4, &value, &starts, &total)?;

    let used = |cache: &Value| call.narrow(cache, 2, 0.into(), total.clone());
    let scores = capped(call, &scores(call, &query, &used(&key)?, scale(call)?)?)?;
    let scores = call.biased(&scores, call.optional(10)?.as_ref())?;
    let scores = masked(call, &scores, &is_within(call, &scores, &lengths)?, f64::NEG_INFINITY)?;
    // The window counts the query's own position.
    let before =
        call.attribute::<i64>("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1);
    let scores = Reach { before, after: call.attribute_or("causal", true)?.then_some(0) }
        .apply(call, &scores, &starts)?;
    let is_smooth = call.attribute("smooth_softmax")? == Some(1i64);
    let smooth = is_smooth.then(|| call.float(F32, 0.0));
    let weights = match call.given(11, Call::floats)?.or(smooth) {
        Some(sinks) => weights_beside_sinks(call, &scores, &sinks)?,
        None => weights(call, &scores)?,
    };
    Ok(vec![merge_heads(call, &mixed(call, &weights, &used(&value)?)?)?, key, value])
}

/// On the first run of a sequence, only the very first of the `given` positions counts.
fn rotary_positions(
    call: &Call,
    given: Option<Value>,
    starts: &Value,
    steps: &Size,
    is_later: &Size,
) -> Result<Value> {
    let Some(given) = given else {
        return call.add(&call.unsqueezed(starts, 1)?, &call.positions(steps, 1, 2)?);
    };
    let shape = sizes![starts.count(), steps];
    let given = call.broadcast(&call.cast(&given, I64)?, &shape)?;
    call.map(I64, &shape, &[&given], |at, operands| {
        let following = operands[0].at(sizes![0, 0]) + Scalar::size(&at[1]);
        operands[0].at(at).when(&Scalar::test(is_later), following)
    })
}

/// The queries, keys and values by head, normalized if the node asks for that.
fn projections(call: &Call) -> Result<[Value; 3]> {
    let (heads, groups) = (call.count("num_heads", None)?, call.count("kv_num_heads", None)?);
    let parts = match call.optional(1)?.filter(|key| key.rank() == 3) {
        Some(_) => vec![call.floats(0)?, call.floats(1)?, call.floats(2)?],
        None => {
            let [_, _, width] = &call.dimensions(&call.floats(0)?, "the packed input")?;
            let features = width.floor_divide(heads + 2 * groups);
            let widths = [heads, groups, groups].map(|count| &features * count);
            slice::pieces(call, &call.input(0)?, 2, &widths)?
        }
    };
    let shared_epsilon = call.attribute_or("qk_norm_epsilon", 1e-6)?;
    let normalized = |part: usize, heads: usize, epsilon| {
        let value = split_heads(call, &parts[part], &heads.into())?;
        let epsilon = call.attribute_or(epsilon, shared_epsilon)?;
        let Some(scale) = call.given(14 + part, Call::floats)? else { return Ok(value) };
        let (normalized, _) = unit_mean_square(call, &value, &[3], epsilon)?;
        affine(call, &normalized, &scale, None, value.element())
    };
    Ok([
        normalized(0, heads, "q_norm_epsilon")?,
        normalized(1, groups, "k_norm_epsilon")?,
        split_heads(call, &parts[2], &groups.into())?,
    ])
}

/// The past at an input up to `starts`, then the new steps, then zeros.
fn cached(
    call: &Call,
    position: usize,
    new: &Value,
    starts: &Value,
    total: &Size,
) -> Result<Value> {
    let empty = || call.filled(new.element(), &replaced(new.shape(), 2, 0), 0.0);
    let past = call.optional(position)?.map_or_else(empty, Ok)?;
    let [_, _, capacity, _] = &call.dimensions(&past, "the past")?;
    call.require_type(&past, new.element(), "the past")?;
    let what = "the shapes of past and new steps";
    let past = call.with_shape(&past, &replaced(new.shape(), 2, capacity), what)?;
    let shape = replaced(new.shape(), 2, total.maximum(capacity));
    call.map(new.element(), &shape, &[&past, new, starts], |at, operands| {
        let start = operands[2]
            .at(&at[..1])
            .checked(&(capacity + 1), call.fault("the past length that seqlens_k implies"));
        let step = &at[2] - &start;
        let is_new = Scalar::test(is_inside(&step, &new.shape()[2]));
        let later = operands[1].at(replaced(at, 2, step)).only_if(&is_new, 0.0);
        operands[0].at(at).only_if(&Scalar::test(at[2].less(start)), later)
    })
}

/// A softmax in which each head has one more score, whose weight goes nowhere.
fn weights_beside_sinks(call: &Call, scores: &Value, sinks: &Value) -> Result<Value> {
    let wide = call.widened(scores)?;
    let sinks = call.along(&call.cast(sinks, wide.element())?, 1, &wide)?;
    let largest =
        call.binary(Binary::Maximum, &call.reduce(Reduction::Maximum, &wide, &[3])?, &sinks)?;
    let [powers, sunk] = [&wide, &sinks]
        .map(|part| call.formula([part, &largest], |[x, largest]| (x - largest).exp()));
    let powers = powers?;
    let total = call.add(&call.reduce(Reduction::Sum, &powers, &[3])?, &sunk?)?;
    call.cast(&call.divide(&powers, &total)?, scores.element())
}
