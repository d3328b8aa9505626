//! If, Loop and Scan.

use super::axes::normalize_axis;
use super::items;
use super::iteration::{Pass, Repetition};
use super::prelude::*;
use crate::graph::{AtomKind, Symbol};
use crate::onnx::import::{Fallback, Item, Question};
use crate::onnx::proto::GraphProto;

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
    let pass = |counter: &Size, carried: Vec<Item>| {
        // Some exporters declare these two as vectors, and their bodies rely on it.
        let declared = |position: usize, value: Value| {
            let rank = body.input.get(position).and_then(|input| input.rank()).unwrap_or(0);
            call.reshape(&value, &vec![Size::from(1); rank]).map(Item::Tensor)
        };
        let inputs =
            vec![declared(0, call.size_value(counter, I64)?)?, declared(1, call.integer(Bool, 1))?];
        let mut carried = call.subgraph(body, [inputs, carried].concat())?;
        let outputs = carried
            .split_off(1 + initial.len())
            .into_iter()
            .map(Item::tensor)
            .collect::<Result<_>>()?;
        let condition = carried.remove(0);
        let goes_on = if heeds_condition { test(call, &condition.tensor()?)? } else { 1.into() };
        Ok(Pass { goes_on, carried, outputs })
    };
    Repetition { call, limit, body: &pass }.run(&starts, initial.clone())
}

fn scan(call: &Call) -> Result<Vec<Value>> {
    let scanned = call.count("num_scan_inputs", None)?;
    if call.opset > 8 {
        return scan_over(call, &call.inputs()?, scanned, "scan_input_directions");
    }
    // At opset 8, everything has a batch axis first, and an unread first input is refused.
    let inputs = (1..call.input_count().max(2))
        .map(|position| call.input(position))
        .collect::<Result<Vec<_>>>()?;
    inputs.iter().try_for_each(|input| call.require_rank(input, 1, "each input"))?;
    let batch = &inputs[0].shape()[0];
    inputs
        .iter()
        .try_for_each(|input| call.require_equal(batch, &input.shape()[0], "the batch sizes"))?;
    let pass = |counter: &Size, carried| {
        let own =
            inputs.iter().map(|input| call.pick(input, 0, counter)).collect::<Result<Vec<_>>>()?;
        Ok(Pass {
            goes_on: 1.into(),
            carried,
            outputs: scan_over(call, &own, scanned, "directions")?,
        })
    };
    let results =
        Repetition { call, limit: Some(batch.clone()), body: &pass }.run(&1.into(), Vec::new())?;
    results.into_iter().map(Item::tensor).collect()
}

fn scan_over(
    call: &Call,
    inputs: &[Value],
    scanned: usize,
    directions: &'static str,
) -> Result<Vec<Value>> {
    let body = call.required::<&GraphProto>("body")?;
    let Some(states) =
        inputs.len().checked_sub(scanned).filter(|&states| states <= body.output.len())
    else {
        invalid!("its inputs and its body's outputs do not fit {scanned} scanned inputs");
    };
    let entry = |name, position: usize| -> Result<i64> {
        Ok(call
            .attribute::<Vec<i64>>(name)?
            .and_then(|list| list.get(position).copied())
            .unwrap_or(0))
    };
    let series = inputs[states..].iter().enumerate().map(|(position, input)| {
        let steps = call.move_axis(
            input,
            normalize_axis(entry("scan_input_axes", position)?, input.rank())?,
            0,
        )?;
        if entry(directions, position)? == 0 { Ok(steps) } else { call.reversed(&steps, 0) }
    });
    let series = series.collect::<Result<Vec<_>>>()?;
    let count = &series[0].shape()[0];
    series
        .iter()
        .try_for_each(|one| call.require_equal(count, &one.shape()[0], "the scanned lengths"))?;

    let initial: Vec<Item> = inputs[..states].iter().cloned().map(Item::Tensor).collect();
    let pass = |counter: &Size, carried: Vec<Item>| {
        let steps = series.iter().map(|one| call.pick(one, 0, counter).map(Item::Tensor));
        let mut carried =
            call.subgraph(body, carried.into_iter().map(Ok).chain(steps).collect::<Result<_>>()?)?;
        let outputs =
            carried.split_off(states).into_iter().map(Item::tensor).collect::<Result<_>>()?;
        Ok(Pass { goes_on: 1.into(), carried, outputs })
    };
    let results =
        Repetition { call, limit: Some(count.clone()), body: &pass }.run(&1.into(), initial)?;
    let results = results.into_iter().enumerate().map(|(position, result)| {
        let result = result.tensor()?;
        let Some(position) = position.checked_sub(states) else { return Ok(result) };
        let result = if entry("scan_output_directions", position)? == 0 {
            result
        } else {
            call.reversed(&result, 0)?
        };
        call.move_axis(
            &result,
            0,
            normalize_axis(entry("scan_output_axes", position)?, result.rank())?,
        )
    });
    results.collect()
}
