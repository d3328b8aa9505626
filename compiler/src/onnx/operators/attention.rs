//! Attention, spelled as exporters spell it. A pass then finds it, whoever wrote it.

use super::prelude::*;
use super::shape::repeated;

pub const OPERATORS: &[Operator] = &[many("Attention", 23, attention)];
pub const PREVIEW_OPERATORS: &[Operator] = &[one("FlexAttention", 1, flexible_attention)];

/// `[batch, steps, heads * features]` as `[batch, heads, steps, features]`. A value that has four
/// axes already stays as it is.
pub fn split_heads(call: &Call, value: &Value, heads: &Size) -> Result<Value> {
    match value.shape() {
        [_, _, _, _] => Ok(value.clone()),
        [batch, steps, hidden] if Size::from(1).at_most(heads) => {
            let features = call.divide_evenly(hidden, heads, "the hidden size")?;
            let by_head = call.reshape(value, &sizes![batch, steps, heads, features])?;
            call.transpose(&by_head, &[0, 2, 1, 3])
        }
        shape => {
            let shape = call.describe_shape(shape);
            invalid!("{shape} needs four axes, or three and a number of heads")
        }
    }
}

pub fn merge_heads(call: &Call, value: &Value) -> Result<Value> {
    let [batch, heads, steps, features] = &call.dimensions(value, "a value with heads")?;
    call.reshape(&call.transpose(value, &[0, 2, 1, 3])?, &sizes![batch, steps, heads * features])
}

/// Keys or values after those of earlier steps, if there are any.
pub fn after_past(call: &Call, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new.clone()), |past| call.concat(&[past, new], 2))
}

/// Repeats each head of keys or values for its group of query heads.
fn for_each_head(call: &Call, value: &Value, heads: &Size) -> Result<Value> {
    let group = call.divide_evenly(heads, &value.shape()[1], "the number of query heads")?;
    if group.is(1) { Ok(value.clone()) } else { repeated(call, value, 1, &group, true) }
}

/// `[batch, heads, queries, keys]`. The scale is `1 / sqrt(features)` unless it is given.
pub fn scores(call: &Call, query: &Value, key: &Value, scale: Option<f64>) -> Result<Value> {
    let [_, heads, _, features] = &call.dimensions(query, "the query")?;
    call.dimensions::<4>(key, "the key")?;
    let element = query.element();
    // Scaling both sides keeps the product of halves from overflowing.
    let root = match scale {
        Some(scale) => call.float(element, scale.abs().sqrt()),
        None => call.formula_to(element, [&call.size_value(features, F64)?], |[n]| {
            n.sqrt().reciprocal().sqrt()
        })?,
    };
    let signed = call.scaled(&root, scale.map_or(1.0, f64::signum))?;
    let key = call.transpose_matrices(&for_each_head(call, key, heads)?)?;
    call.matmul(&call.multiply(query, &signed)?, &call.multiply(&key, &root)?)
}

pub fn capped(call: &Call, scores: &Value) -> Result<Value> {
    let cap = call.attribute_or("softcap", 0.0)?;
    if cap <= 0.0 {
        return Ok(scores.clone());
    }
    let cap = call.float(scores.element(), cap);
    call.multiply(&call.unary(Unary::Tanh, &call.divide(scores, &cap)?)?, &cap)
}

/// Adds `penalty` to the scores where a Boolean mask is false.
pub fn masked(call: &Call, scores: &Value, is_allowed: &Value, penalty: f64) -> Result<Value> {
    let [zero, penalty] = [0.0, penalty].map(|number| call.float(scores.element(), number));
    call.biased(scores, Some(&call.select(is_allowed, &zero, &penalty)?))
}

/// How far before and after its own position a query may look.
pub struct Reach {
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl Reach {
    pub const CAUSAL: Self = Self { before: None, after: Some(0) };

    /// Query `i` is at the position `i + offsets`, which is one number or one for each batch entry.
    pub fn apply(&self, call: &Call, scores: &Value, offsets: &Value) -> Result<Value> {
        if self.before.is_none() && self.after.is_none() {
            return Ok(scores.clone());
        }
        let ahead =
            call.map(I64, &scores.shape()[2..], &[], |at, _| Scalar::size(&at[1] - &at[0]))?;
        let within = |distance: Scalar, limit: Option<i64>| match limit {
            Some(limit) => distance.less_or_equal(Scalar::size(limit)),
            None => Scalar::test(1),
        };
        let offsets = call.along(offsets, 0, scores)?;
        let is_allowed = call.formula_to(Bool, [&ahead, &offsets], |[ahead, offset]| {
            within(&ahead - &offset, self.after) & within(offset - ahead, self.before)
        })?;
        masked(call, scores, &is_allowed, f64::NEG_INFINITY)
    }
}

/// Whether each key is among the first `lengths`, which has one for each batch entry.
pub fn is_within(call: &Call, scores: &Value, lengths: &Value) -> Result<Value> {
    let lengths = call.along(&call.cast(lengths, I64)?, 0, scores)?;
    call.binary(Binary::Less, &call.positions(&scores.shape()[3], 3, 4)?, &lengths)
}

/// The softmax of the scores, with zeros for a row that is all minus infinity.
pub fn weights(call: &Call, scores: &Value) -> Result<Value> {
    let weights = call.softmax(scores, &[3])?;
    let is_nan = call.unary(Unary::Not, &call.binary(Binary::Equal, &weights, &weights)?)?;
    call.select(&is_nan, &call.float(weights.element(), 0.0), &weights)
}

pub fn mixed(call: &Call, weights: &Value, value: &Value) -> Result<Value> {
    call.dimensions::<4>(value, "the value")?;
    call.matmul(weights, &for_each_head(call, value, &weights.shape()[1])?)
}

/// A mask that may be short, with the keys beyond it hidden.
fn lengthened(call: &Call, mask: &Value, keys: &Size) -> Result<Value> {
    call.require_rank(mask, 1, "the mask")?;
    let last = mask.rank() - 1;
    let element = mask.element();
    let length = &mask.shape()[last];
    call.require_at_most(length, keys, "a mask of {} is too long for {} keys")?;
    let filler = if element == Bool { 0.0 } else { f64::NEG_INFINITY };
    call.extended(mask, &replaced(mask.shape(), last, keys), filler)
}

fn attention(call: &Call) -> Result<Vec<Value>> {
    let by_head = |position, heads| {
        split_heads(call, &call.floats(position)?, &call.attribute_or(heads, 0i64)?.into())
    };
    let (query, new_key) = (by_head(0, "q_num_heads")?, by_head(1, "kv_num_heads")?);
    let key = after_past(call, call.optional(4)?, new_key.clone())?;
    let value = after_past(call, call.optional(5)?, by_head(2, "kv_num_heads")?)?;
    let plain = scores(call, &query, &key, call.attribute("scale")?)?;
    let capped = capped(call, &plain)?;

    let mut biased = capped.clone();
    if let Some(mut mask) = call.optional(3)? {
        // Before opset 24, a last dimension of 1 is broadcast instead.
        if call.opset >= 24 {
            mask = lengthened(call, &mask, &key.shape()[2])?;
        }
        biased = match mask.element() {
            Bool => masked(call, &biased, &mask, f64::NEG_INFINITY)?,
            _ => call.biased(&biased, Some(&call.cast(&mask, biased.element())?))?,
        };
    }
    let mut offsets = call.size_value(&(&key.shape()[2] - &new_key.shape()[2]), I64)?;
    if let Some(lengths) = call.given(6, Call::integers)? {
        offsets =
            call.subtract(&call.cast(&lengths, I64)?, &call.size_value(&query.shape()[2], I64)?)?;
        biased = masked(call, &biased, &is_within(call, &biased, &lengths)?, f64::NEG_INFINITY)?;
    }
    let window = |name| call.attribute::<i64>(name).map(|size| size.filter(|&size| size >= 0));
    let after = if call.flag("is_causal")? { Some(0) } else { window("right_window_size")? };
    let biased =
        Reach { before: window("left_window_size")?, after }.apply(call, &biased, &offsets)?;

    // Halves are summed in `F32` anyway, so only a precision of `F64` changes anything.
    let is_precise = call.attribute("softmax_precision")? == Some(F64);
    let wide = if is_precise { call.cast(&biased, F64)? } else { biased.clone() };
    let weights = if biased == capped { call.softmax(&wide, &[3])? } else { weights(call, &wide)? };
    let weights = call.cast(&weights, value.element())?;
    let output = call.cast(&mixed(call, &weights, &value)?, query.element())?;
    let output = if call.input(0)?.rank() == 3 { merge_heads(call, &output)? } else { output };
    let stage = match call.attribute_or("qk_matmul_output_mode", 0i64)? {
        0 => plain,
        1 => capped,
        2 => biased,
        3 => call.cast(&weights, query.element())?,
        other => invalid!("its qk_matmul_output_mode is {other}, not 0 to 3"),
    };
    Ok(vec![output, key, value, stage])
}

fn flexible_attention(call: &Call) -> Result<Value> {
    let (query, value) = (call.floats(0)?, call.floats(2)?);
    let precision = call.attribute_or("softmax_precision", query.element().computed())?;
    let modified = |name, given: Value| {
        let Some(graph) = call.attribute::<&GraphProto>(name)? else { return Ok(given) };
        let result =
            call.subgraph(graph, vec![Item::Tensor(given.clone())])?.pop().unwrap_or(Item::Absent);
        call.with_shape(&result.tensor()?, given.shape(), "the shapes before and after a modifier")
    };
    let scores =
        call.cast(&scores(call, &query, &call.floats(1)?, call.attribute("scale")?)?, precision)?;
    let weights = modified("prob_mod", call.softmax(&modified("score_mod", scores)?, &[3])?)?;
    mixed(call, &call.cast(&weights, value.element())?, &value)
}
