//! If, Loop and Scan.

use super::iteration::{BodyResults, Repetition};
use super::prelude::*;
use crate::graph::{AtomKind, Symbol};
use crate::onnx::lowering::{Fallback, Question};

pub const OPERATORS: &[Operator] = &[
    items("If", 1, branch),
    items("Loop", 1, repeat).note("A carried value may change its rank in the first 8 iterations."),
    many("Scan", 8, scan).note("At opset 8, without `sequence_lens`."),
];

/// A Boolean of one element as a size.
fn test(call: &Call, condition: &Value) -> Result<Size> {
    call.require_type(condition, Bool, "a condition")?;
    Ok(call.sizes(&call.single(condition)?)?.remove(0))
}

fn tensors(items: Vec<Item>) -> Result<Vec<Value>> {
    items.into_iter().map(Item::tensor).collect()
}

fn branch(call: &Call) -> Result<Vec<Item>> {
    let then: &GraphProto = call.required("then_branch")?;
    let otherwise: &GraphProto = call.required("else_branch")?;
    if then.output.len() != otherwise.output.len() {
        malformed!("its branches give {} and {} values", then.output.len(), otherwise.output.len());
    }
    let condition = test(call, &call.input(0)?)?;
    // PyTorch's `squeeze(axis)` of a dynamic dimension, which its callers expect to be 1.
    let is_read = |symbol: &Symbol| matches!(symbol, Symbol::Variable { signed: true, .. });
    let is_squeeze = matches!(condition.as_atom(), Some(AtomKind::Equal(size, one))
        if one.is(1) && !size.symbols().iter().any(is_read));
    let fallback =
        if is_squeeze { Fallback::Usual(true) } else { Fallback::Freeze(call.input(0)?) };
    let is_taken = call.decide(Question { condition, subject: "a condition", fallback })?;
    call.inlined(if is_taken { then } else { otherwise })
}

fn repeat(call: &Call) -> Result<Vec<Item>> {
    let body = call.required::<&GraphProto>("body")?;
    let limit = call.given(0, Call::size)?.map(|limit| limit.maximum(0));
    let condition = call.optional(1)?;
    let initial: Vec<Item> = (2..call.input_count()).map(|position| call.item(position)).collect();
    if body.output.len() <= initial.len() {
        invalid!("its body must give a condition and {} carried values", initial.len());
    }
    let starts = condition.as_ref().map_or(Ok(1.into()), |condition| test(call, condition))?;
    // With a limit and no condition, the body's own condition is ignored.
    let heeds_condition = condition.is_some() || limit.is_none();
    let iteration = |counter: &Size, carried: Vec<Item>| {
        // Some exporters declare these two as vectors, and their bodies rely on it.
        let declared = |position: usize, value: Value| {
            let rank = body.input.get(position).and_then(|input| input.rank()).unwrap_or(0);
            call.reshape(&value, &vec![Size::from(1); rank]).map(Item::Tensor)
        };
        let inputs =
            vec![declared(0, call.size_value(counter, I64)?)?, declared(1, call.integer(Bool, 1))?];
        let mut carried = call.subgraph(body, [inputs, carried].concat())?;
        let outputs = tensors(carried.split_off(1 + initial.len()))?;
        let condition = carried.remove(0);
        let goes_on = if heeds_condition { test(call, &condition.tensor()?)? } else { 1.into() };
        Ok(BodyResults { goes_on, carried, outputs })
    };
    Repetition { call, limit, body: &iteration }.run(&starts, initial.clone())
}

fn scan(call: &Call) -> Result<Vec<Value>> {
    let scanned = call.count("num_scan_inputs", None)?;
    if call.opset > 8 {
        return scan_over(call, &call.inputs()?, scanned, "scan_input_directions");
    }
    // At opset 8, everything has a batch axis first, and an unread first input is refused.
    let inputs = (1..call.input_count().max(2)).map(|position| call.input(position));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let batch = first_dimension(call, &inputs, "the batch sizes")?;
    let body = &|counter: &Size, carried| {
        let own = inputs.iter().map(|input| call.pick(input, 0, counter));
        let outputs = scan_over(call, &own.collect::<Result<Vec<_>>>()?, scanned, "directions")?;
        Ok(BodyResults { goes_on: 1.into(), carried, outputs })
    };
    tensors(Repetition { call, limit: Some(batch), body }.run(&1.into(), Vec::new())?)
}

/// The first dimension of some values, which they are required to share.
fn first_dimension(call: &Call, values: &[Value], what: &str) -> Result<Size> {
    for value in values {
        call.require_rank(value, 1, "each input")?;
        call.require_equal(&values[0].shape()[0], &value.shape()[0], what)?;
    }
    Ok(values[0].shape()[0].clone())
}

fn scan_over(
    call: &Call,
    inputs: &[Value],
    scanned: usize,
    directions: &str,
) -> Result<Vec<Value>> {
    let graph = call.required::<&GraphProto>("body")?;
    let states = inputs.len().checked_sub(scanned);
    let Some(states) = states.filter(|&states| states <= graph.output.len()) else {
        invalid!("its inputs and its body's outputs do not fit {scanned} scanned inputs");
    };
    let entry = |name, position: usize| -> Result<i64> {
        Ok(call.attribute_or(name, Vec::new())?.get(position).copied().unwrap_or(0))
    };
    let oriented = |name, position, value: Value| match entry(name, position)? {
        0 => Ok(value),
        _ => call.reversed(&value, 0),
    };
    let series = inputs[states..].iter().enumerate().map(|(position, input)| {
        let axis = normalize_axis(entry("scan_input_axes", position)?, input.rank())?;
        oriented(directions, position, call.move_axis(input, axis, 0)?)
    });
    let series = series.collect::<Result<Vec<_>>>()?;
    let limit = Some(first_dimension(call, &series, "the scanned lengths")?);
    let body = &|counter: &Size, mut arguments: Vec<Item>| {
        for one in &series {
            arguments.push(Item::Tensor(call.pick(one, 0, counter)?));
        }
        let mut carried = call.subgraph(graph, arguments)?;
        let outputs = tensors(carried.split_off(states))?;
        Ok(BodyResults { goes_on: 1.into(), carried, outputs })
    };
    let initial = inputs[..states].iter().cloned().map(Item::Tensor).collect();
    let mut results = tensors(Repetition { call, limit, body }.run(&1.into(), initial)?)?;
    for (position, result) in results[states..].iter_mut().enumerate() {
        let stack = oriented("scan_output_directions", position, result.clone())?;
        let axis = normalize_axis(entry("scan_output_axes", position)?, stack.rank())?;
        *result = call.move_axis(&stack, 0, axis)?;
    }
    Ok(results)
}
