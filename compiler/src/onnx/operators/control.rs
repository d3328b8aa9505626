//! If, Loop and Scan.

use super::axes::{normalize_axis, sizes};
use super::carried::Layout;
use super::code::with_entry;
use super::items;
use super::prelude::*;
use crate::graph::{AtomKind, GraphError, Iteration, Symbol};
use crate::onnx::import::Item;
use crate::onnx::proto::GraphProto;

pub const OPERATORS: &[Operator] = &[
    items("If", 1, branch)
        .note("Both branches must give the same ranks, unless the condition is known."),
    items("Loop", 1, repeat).note("A carried value may change its dimensions, but not its rank."),
    many("Scan", 8, scan).note("At opset 8, without `sequence_lens`."),
];

/// A Boolean of one element as a size.
fn test(call: &Call, condition: &Value) -> Result<Size> {
    call.require_type(condition, Bool, "a condition")?;
    Ok(call.sizes(&call.single(condition)?)?.remove(0))
}

fn branch(call: &Call) -> Result<Vec<Item>> {
    let (then, otherwise) =
        (call.required::<&GraphProto>("then_branch")?, call.required("else_branch")?);
    let lower = |is_taken: bool| call.subgraph(if is_taken { then } else { otherwise }, Vec::new());
    let condition = test(call, &call.input(0)?)?;
    if let Some(known) = condition.as_constant() {
        return lower(known != 0);
    }
    let (mut layout, mut ranks, mut doomed) = (None::<Layout>, Vec::new(), None);
    let values = call.branch(&condition, |is_taken| {
        let items = call.unless_doomed(|| lower(is_taken)).map_err(|reason| {
            doomed = Some((is_taken, reason.clone()));
            GraphError::Invalid(reason)
        })??;
        let own = Layout::of(&items)?;
        layout.get_or_insert(own.clone()).widen(&own)?;
        let values = Layout::flatten(call, &items)?;
        ranks.push(values.iter().map(Value::rank).collect::<Vec<_>>());
        Ok::<_, GraphError>(values)
    });
    // Fixed shapes may suit one branch only, which does no harm as long as that one is taken.
    if let Some((is_taken, reason)) = doomed {
        let is_avoided = if is_taken { condition.not() } else { condition };
        call.require(is_avoided, &format!("{reason}, in the branch that was taken"), &[])?;
        return lower(!is_taken);
    }
    if matches!(&ranks[..], [first, second] if first.len() == second.len() && first != second) {
        // PyTorch's `squeeze(axis)` of a dynamic dimension, which its callers expect to be 1.
        if let Some(AtomKind::Equal(size, one)) = condition.as_atom()
            && one.is(1)
            && !size
                .symbols()
                .iter()
                .any(|symbol| matches!(symbol, Symbol::Variable { signed: true, .. }))
        {
            let message = "the model was built for a dimension of 1, which decides a rank, but it is {}; \
                           build with that dimension fixed";
            call.require(condition.clone(), message, &[size])?;
            return lower(true);
        }
        return Err(call.needed_at_build_time("a condition that decides a rank", &call.input(0)?));
    }
    let values = values?;
    Ok(layout.map(|layout| layout.restore(&values)).unwrap_or_default())
}

/// What one pass through the body of an ONNX loop gives.
struct Pass {
    /// Whether the body asks for another.
    goes_on: Size,
    carried: Vec<Item>,
    /// These are stacked over all passes.
    outputs: Vec<Value>,
}

/// Runs `body` if the loop `starts`, and again while it asks to, `limit` times at most. Returns the
/// carried items and then the stacked outputs.
fn iterate(
    call: &Call,
    starts: &Size,
    limit: Option<&Size>,
    initial: &[Item],
    has_outputs: bool,
    body: impl Fn(&Size, Vec<Item>) -> Result<Pass>,
) -> Result<Vec<Item>> {
    let is_allowed = |counter: &Size| limit.map_or(1.into(), |limit| counter.less(limit));
    let goes_on = &(starts * is_allowed(&0.into()));
    let (mut layout, first) = (Layout::of(initial)?, Layout::flatten(call, initial)?);
    // Trials find what the body puts into sequences, the types of its outputs, and whether the
    // number of passes is known beforehand.
    let (mut stacks, mut count) = (Vec::new(), None);
    while has_outputs || layout.has_sequences() {
        let mut wider = layout.clone();
        call.trial(|| {
            call.repeat(goes_on, &first, |counter, values| {
                let Pass { goes_on, carried, outputs } = body(counter, layout.restore(values))?;
                count = limit.filter(|_| starts.is(1) && goes_on.is(1));
                wider = layout.clone();
                wider.widen(&Layout::of(&carried)?)?;
                stacks = outputs.iter().map(|output| empty_stack(output, counter, count)).collect();
                Ok::<_, GraphError>(Iteration {
                    values: Layout::flatten(call, &carried)?,
                    condition: 0.into(),
                })
            })
        })?;
        if std::mem::replace(&mut layout, wider) == layout {
            break;
        }
    }

    let empty = stacks.iter().map(|stack| call.filled(stack.element, &stack.shape, 0.0));
    let start = [first.clone(), empty.collect::<Result<_>>()?].concat();
    let mut always_goes_on = false;
    let (values, passes) = call.repeat(goes_on, &start, |counter, values| {
        let Pass { goes_on, carried, outputs } = body(counter, layout.restore(values))?;
        layout.clone().widen(&Layout::of(&carried)?)?;
        let mut next = Layout::flatten(call, &carried)?;
        for ((stack, output), empty) in values[first.len()..].iter().zip(&outputs).zip(&stacks) {
            let is_sized = count == Some(&empty.shape[0]) && !empty.shape[0].is(0);
            let stack =
                if is_sized { stack.clone() } else { with_room(call, stack, counter, output)? };
            next.push(with_entry(call, &stack, counter, output)?);
        }
        always_goes_on = goes_on.is(1);
        Ok(Iteration { values: next, condition: goes_on * is_allowed(&(counter + 1)) })
    })?;
    // Only the body's last form tells: earlier ones take the carried shapes for fixed.
    if limit.is_none() && starts.is(1) && always_goes_on {
        invalid!("it never ends, as it has no trip count and its condition is always true");
    }
    let passes = count.unwrap_or(&passes);
    let filled = values[first.len()..]
        .iter()
        .map(|stack| call.narrow(stack, 0, 0.into(), passes.clone()).map(Item::Tensor));
    layout.restore(&values).into_iter().map(Ok).chain(filled).collect()
}

/// The stack for an output: of its final size if that is known before the loop, else of none.
fn empty_stack(output: &Value, counter: &Size, count: Option<&Size>) -> TensorType {
    // The counter is the first symbol that a loop makes.
    let id =
        |symbol: Symbol| if let Symbol::Variable { id, .. } = symbol { Some(id) } else { None };
    let is_outer = |size: &Size| {
        size.symbols().into_iter().all(|symbol| id(symbol) < counter.as_symbol().and_then(id))
    };
    let length = count.filter(|_| output.shape().iter().all(is_outer)).cloned().unwrap_or(0.into());
    // The body checks that its sizes are not negative, but it may never run.
    let shape =
        output.shape().iter().map(|size| if is_outer(size) { size.maximum(0) } else { 0.into() });
    TensorType::new(output.element(), [length].into_iter().chain(shape).collect::<Vec<_>>())
}

/// The stack, grown if it has no entry at `position`. Doubling keeps the copying linear.
fn with_room(call: &Call, stack: &Value, position: &Size, output: &Value) -> Result<Value> {
    if stack.rank() != output.rank() + 1 {
        unsupported!("an output whose rank changes");
    }
    for (old, new) in stack.shape()[1..].iter().zip(output.shape()) {
        let message = "an output of a loop must keep its shape, but a dimension of {} became {}";
        call.require(position.equal(0).or(old.equal(new)), message, &[old, new])?;
    }
    let grown = call.branch(&position.less(&stack.shape()[0]), |has_room| -> Result<_> {
        let shape = [&sizes![position * 2 + 4], output.shape()].concat();
        let (origin, zero) = (vec![Size::from(0); shape.len()], call.float(stack.element(), 0.0));
        Ok(vec![if has_room {
            stack.clone()
        } else {
            super::slice::padded(call, stack, &origin, &shape, &zero)?
        }])
    });
    Ok(grown?.remove(0))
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
    let has_outputs = body.output.len() > 1 + initial.len();
    iterate(call, &starts, limit.as_ref(), &initial, has_outputs, |counter, carried| {
        // Some exporters declare these two as vectors, and their bodies rely on it.
        let declared = |position: usize, value: Value| {
            let shape = body.input.get(position).and_then(|input| input.tensor()?.shape.as_ref());
            let rank = shape.map_or(0, |shape| shape.dimensions.len());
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
    })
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
    let results = iterate(call, &1.into(), Some(batch), &[], true, |counter, carried| {
        let own =
            inputs.iter().map(|input| call.pick(input, 0, counter)).collect::<Result<Vec<_>>>()?;
        Ok(Pass {
            goes_on: 1.into(),
            carried,
            outputs: scan_over(call, &own, scanned, "directions")?,
        })
    })?;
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
    let results = iterate(
        call,
        &1.into(),
        Some(count),
        &initial,
        body.output.len() > states,
        |counter, carried| {
            let steps = series.iter().map(|one| call.pick(one, 0, counter).map(Item::Tensor));
            let mut carried = call
                .subgraph(body, carried.into_iter().map(Ok).chain(steps).collect::<Result<_>>()?)?;
            let outputs =
                carried.split_off(states).into_iter().map(Item::tensor).collect::<Result<_>>()?;
            Ok(Pass { goes_on: 1.into(), carried, outputs })
        },
    )?;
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
