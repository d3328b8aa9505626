//! Attention with its projection, multi-head attention, and the rotation of their inputs.

use crate::onnx::operators::attention::{
    Reach, after_past, is_within, masked, merge_heads, mixed, scores, split_heads,
};
use crate::onnx::operators::integer_product::{columns, real_product, rows};
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::{rotary, slice};

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, |call| {
        let projected = call.matmul(&call.floats(0)?, &call.input(1)?)?;
        projected_attention(call, &projected, [3, 4], call.optional(5)?)
    })
    .note(LIMITS),
    many("MultiHeadAttention", 1, multi_head_attention)
        .note("Without `past_sequence_length` or `cache_indirection`."),
    many("QAttention", 1, |call| {
        let input = rows(call, &call.integers(0)?, [Some(3), Some(6)])?;
        let weights = columns(call, &call.integers(1)?, [Some(4), Some(7)])?;
        let projected =
            call.cast(&real_product(call, &input, &weights)?, call.floats(2)?.element())?;
        projected_attention(call, &projected, [5, 8], None)
    })
    .note(LIMITS),
    one("RotaryEmbedding", 1, rotary_embedding).note("Without `is_packed_batching` or a `scale`."),
];

const LIMITS: &str = "Without `do_rotary` or `past_present_share_buffer`.";

/// Refuses a node that sets any of these flags.
pub fn refuse_flags(call: &Call, names: &[&str]) -> Result<()> {
    for name in names {
        if call.flag(name)? {
            unsupported!("the attribute {name}");
        }
    }
    Ok(())
}

/// Zero stands for the default.
pub fn scale(call: &Call) -> Result<Option<f64>> {
    Ok(call.attribute("scale")?.filter(|&scale: &f64| scale != 0.0))
}

/// The output with its heads merged, and the scores. The last `new_keys` are this run's.
fn attend(
    call: &Call,
    [query, key, value]: [&Value; 3],
    new_keys: &Size,
    mask: Option<Value>,
    bias: Option<Value>,
) -> Result<(Value, Value)> {
    let mut scores = call.biased(&scores(call, query, key, scale(call)?)?, bias.as_ref())?;
    let mut penalty: f64 = call.attribute_or("mask_filter_value", -10_000.0)?;
    // Were it or its sum with a score to overflow, a query with no key would give NaN.
    if scores.element() == F16 {
        penalty = penalty.max(-32_768.0);
    }
    if let Some(mask) = mask {
        scores = masked(call, &scores, &allowed_keys(call, &scores, &mask)?, penalty)?;
    }
    if call.flag("unidirectional")? {
        // With more new keys than queries, ONNX Runtime's providers agree only for one query,
        // which sees them all.
        let [_, _, queries, keys] = &call.dimensions(&scores, "the scores")?;
        let is_single = queries.equal(1) * queries.less(new_keys);
        let is_defined = queries.less_or_equal(1).or(new_keys.less_or_equal(queries));
        if is_defined.is(0) && !call.is_within_block() {
            unsupported!("unidirectional, with several queries and more new keys than queries");
        }
        let message = "unidirectional attention of {} queries to {} new keys is unsupported";
        call.require(is_defined, message, &[queries, new_keys])?;
        let past = is_single.select(keys - 1, keys - new_keys);
        scores = Reach::CAUSAL.apply(call, &scores, &call.size_value(&past, I64)?)?;
    }
    Ok((merge_heads(call, &mixed(call, &call.softmax(&scores, &[3])?, value)?)?, scores))
}

/// A mask marks each key, or is a vector of where each sequence ends and perhaps where it starts.
fn allowed_keys(call: &Call, scores: &Value, mask: &Value) -> Result<Value> {
    let batch = &scores.shape()[0];
    let mask = call.cast(mask, I64)?;
    let is_set = |mask: &Value| call.binary(Binary::Less, &call.integer(I64, 0), mask);
    match mask.shape() {
        [length] if length.is(1) || length == batch => is_within(call, scores, &mask),
        [length] => {
            // The longest form goes on with where the sequences would lie if they were packed.
            let has_starts = length.equal(batch * 2);
            let fits = has_starts.or(length.equal(batch)).or(length.equal(batch * 3 + 2));
            call.require(fits, "a mask of {} does not fit a batch of {}", &[length, batch])?;
            let part = |first: Size| call.narrow(&mask, 0, first, batch.clone());
            let starts =
                call.multiply(&part(batch * &has_starts)?, &call.size_value(&has_starts, I64)?)?;
            let is_before_end = is_within(call, scores, &part(0.into())?)?;
            call.binary(Binary::Less, &is_within(call, scores, &starts)?, &is_before_end)
        }
        [entries, keys] => is_set(&call.reshape(&mask, &sizes![entries, 1, 1, keys])?),
        [_, _, _] => is_set(&call.unsqueezed(&mask, 1)?),
        shape => unsupported!("a mask of the shape {}", call.describe_shape(shape)),
    }
}

/// `mask` and `past` are positions of inputs.
fn projected_attention(
    call: &Call,
    projected: &Value,
    [mask, past]: [usize; 2],
    bias: Option<Value>,
) -> Result<Vec<Value>> {
    refuse_flags(call, &["do_rotary", "past_present_share_buffer"])?;
    call.attribute::<i64>("rotary_embedding_dim")?;
    let projected = call.biased(projected, call.optional(2)?.as_ref())?;
    let [_, steps, width] = &call.dimensions(&projected, "its input")?;
    let heads = call.count("num_heads", None)?.into();
    let widths = match call.attribute_or("qkv_hidden_sizes", Vec::<i64>::new())?[..] {
        [] => vec![width.floor_divide(3); 3],
        [query, key, value] => sizes![query, key, value].into(),
        _ => invalid!("its qkv_hidden_sizes must be three numbers"),
    };
    let parts = slice::pieces(call, &projected, 2, &widths)?;
    let halves = |past: Value| {
        call.dimensions::<5>(&past, "the past")?;
        slice::pieces(call, &past, 0, &sizes![1, 1])
    };
    let past = call.optional(past)?.map(halves).transpose()?;
    let mask = call.optional(mask)?;
    let with_past = |part: usize| {
        let earlier = past.as_ref().map(|past| call.squeezed(&past[part - 1], &[0])).transpose()?;
        after_past(call, earlier, split_heads(call, &parts[part], &heads)?)
    };
    let query = split_heads(call, &parts[0], &heads)?;
    let key = with_past(1)?;
    let value = with_past(2)?;
    let mut results = vec![attend(call, [&query, &key, &value], steps, mask, bias)?.0];
    if call.wants(1) {
        results.push(call.concat(&[call.unsqueezed(&key, 0)?, call.unsqueezed(&value, 0)?], 0)?);
    }
    Ok(results)
}

fn multi_head_attention(call: &Call) -> Result<Vec<Value>> {
    let heads = Size::from(call.count("num_heads", None)?);
    // A packed input is `[batch, steps, heads, parts, features]`.
    let unpacked = |packed: &Value, count: usize| {
        let parts = slice::pieces(call, packed, 3, &vec![Size::from(1); count])?;
        let heads_first = |part| call.transpose(&call.squeezed(part, &[3])?, &[0, 2, 1, 3]);
        parts.iter().map(heads_first).collect::<Result<Vec<_>>>()
    };
    let by_head = |position| split_heads(call, &call.floats(position)?, &heads);
    let mut parts = match (call.floats(0)?, call.optional(1)?) {
        (packed, None) if packed.rank() == 5 => unpacked(&packed, 3)?,
        (_, Some(packed)) if packed.rank() == 5 => {
            [vec![by_head(0)?], unpacked(&packed, 2)?].concat()
        }
        _ => vec![by_head(0)?, by_head(1)?, by_head(2)?],
    };
    if let Some(bias) = call.optional(3)? {
        let widths: Vec<Size> = parts.iter().map(|part| &heads * &part.shape()[3]).collect();
        // Keys and values that come by head were projected earlier, bias and all.
        let biased = if call.optional(1)?.is_some_and(|key| key.rank() == 4) { 1 } else { 3 };
        let biases = slice::pieces(call, &call.flat(&bias)?, 0, &widths)?;
        for (part, bias) in parts.iter_mut().zip(biases).take(biased) {
            let sum = call.biased(&merge_heads(call, part)?, Some(&bias))?;
            *part = split_heads(call, &sum, &heads)?;
        }
    }
    let key = after_past(call, call.optional(6)?, parts[1].clone())?;
    let value = after_past(call, call.optional(7)?, parts[2].clone())?;
    let new_keys = &parts[1].shape()[2];
    let mask = call.optional(4)?;
    let (output, scores) =
        attend(call, [&parts[0], &key, &value], new_keys, mask, call.optional(5)?)?;
    Ok(vec![output, key, value, scores])
}

fn rotary_embedding(call: &Call) -> Result<Value> {
    refuse_flags(call, &["is_packed_batching"])?;
    if call.attribute_or("scale", 1.0)? != 1.0 {
        unsupported!("a scale other than 1");
    }
    let input = call.floats(0)?;
    let mut positions = call.cast(&call.integers(1)?, I64)?;
    call.require_rank(&input, 3, "its input")?;
    // A single position is that of the first step.
    if positions.rank() < 2 {
        let steps = call.positions(&input.shape()[input.rank() - 2], 1, 2)?;
        positions = call.add(&steps, &call.single(&positions)?)?;
    }
    let pairs = call.attribute_or("rotary_embedding_dim", 0i64)? / 2;
    let angles = |position| {
        let mut cache = call.floats(position)?;
        // ONNX Runtime reads a wider cache, such as one for whole heads, as rows of `pairs`.
        if let [rows, width] = &cache.shape().to_vec()[..]
            && pairs > 0
            && !width.at_most(pairs)
        {
            let message = "a cache of {} columns is too narrow for the rotary_embedding_dim";
            call.require(Size::from(pairs).less_or_equal(width), message, &[width])?;
            let used = call.narrow(&call.flat(&cache)?, 0, 0.into(), rows * pairs)?;
            cache = call.reshape(&used, &sizes![rows, pairs])?;
        }
        rotary::rows_at(call, &cache, &positions)
    };
    rotary::embed(call, &input, [angles(2)?, angles(3)?])
}
