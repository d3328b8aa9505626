//! The layers of models that carry a state of fixed size from token to token.

use super::attention::{merge_heads, split_heads};
use super::code::{fresh, updated};
use super::prelude::*;
use crate::graph::Convolution;

pub const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", 27, causal_convolution),
    many("LinearAttention", 27, linear_attention),
];

pub fn causal_convolution(call: &Call) -> Result<Vec<Value>> {
    let (input, weights) = (call.floats(0)?, call.floats(1)?);
    let [_, _, steps] = call.dimensions(&input, "its input")?;
    let [channels, _, taps] = call.dimensions(&weights, "its weights")?;
    let kept = call.dimension(&(taps - 1), "the length of the state")?;
    let shape = replaced(input.shape(), 2, &kept);
    let past = call.optional(3)?.map_or_else(|| call.filled(input.element(), &shape, 0.0), Ok)?;
    let past = call.with_shape(&past, &shape, "the shapes of the state and the window")?;
    let all = call.concat(&[past, input], 2)?;
    let groups = call.fixed(&channels, "the number of channels")?;
    let convolution =
        Convolution { strides: vec![1], dilations: vec![1], padding: vec![0.into()], groups };
    let mut output = call
        .with_channel_bias(&call.convolution(&all, &weights, convolution, &sizes![&steps])?, 2)?;
    if call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        output = call.formula([&output], |[x]| super::activation::swish(x, 1.0))?;
    }
    Ok(vec![output, call.narrow(&all, 2, steps, kept)?])
}

/// The columns of a head's state never meet, so each runs through all steps on its own thread.
fn linear_attention(call: &Call) -> Result<Vec<Value>> {
    let heads = &Size::from(call.count("q_num_heads", None)?);
    let groups = &Size::from(call.count("kv_num_heads", None)?);
    let by_head = |position, heads| {
        let input = call.floats(position)?;
        call.dimensions::<3>(&input, "each input")?;
        split_heads(call, &call.cast(&input, F32)?, heads)
    };
    let query = by_head(0, heads)?;
    let value = by_head(2, groups)?;
    let element = call.input(0)?.element();
    let [batch, _, steps, depth] = &call.dimensions(&query, "the query")?;
    let width = &value.shape()[3];
    let members = call.divide_evenly(heads, groups, "the number of query heads")?;
    let by_group = |features| sizes![batch, groups, steps, features];
    let key =
        call.with_shape(&by_head(1, groups)?, &by_group(depth), "the shapes of queries and keys")?;
    let value = call.with_shape(&value, &by_group(width), "the shapes of keys and values")?;
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let (is_gated, corrects) = call.choice("update_rule", &rules)?;
    let decay =
        if is_gated { call.unary(Unary::Exp, &by_head(4, groups)?)? } else { call.float(F32, 1.0) };
    let rate = if corrects {
        call.cast(&call.transpose(&call.floats(5)?, &[0, 2, 1])?, F32)?
    } else {
        call.float(F32, 1.0)
    };
    let decay = call.broadcast(&decay, key.shape())?;
    let rate = call.broadcast(&rate, &key.shape()[..3])?;
    let past = call.given(3, Call::floats)?.unwrap_or_else(|| call.float(element, 0.0));
    let state = call.broadcast(&call.cast(&past, F32)?, &sizes![batch, groups, depth, width])?;
    let scale = match call.attribute_or("scale", 0.0)? {
        0.0 => Scalar::size(depth).cast(F32).sqrt().reciprocal(),
        given => Scalar::float(F32, given),
    };

    let results = [fresh(F32, sizes![batch, heads, steps, width]), updated(&state, 0)];
    let operands = [&state, &query, &key, &value, &decay, &rate];
    let domain = sizes![batch, groups, width];
    let [output, state] =
        call.routine_results(&domain, &operands, results, |code, at, operands| {
            let ([entry, group, column], &[_, query, key, value, decay, rate]) = (at, operands)
            else {
                unreachable!()
            };
            let cell = |row: &Size| sizes![entry, group, row, column];
            let state = |row: &Size| Scalar::load_result(1, F32, cell(row).into());
            code.for_each(steps, |code, step| {
                let feature = |row: &Size| sizes![entry, group, &step, row];
                let decayed = |row: &Size| state(row) * decay.at(feature(row));
                let mut written = value.at(feature(column));
                if corrects {
                    let recalled = call.sum_over(depth, |row| decayed(row) * key.at(feature(row)));
                    written = (written - recalled) * rate.at(sizes![entry, group, &step]);
                }
                let written = code.variable(written).get();
                code.for_each(depth, |code, row| {
                    code.store(1, cell(&row), decayed(&row) + key.at(feature(&row)) * written)
                });
                code.for_each(&members, |code, member| {
                    let head = group * &members + member;
                    let read = call.sum_over(depth, |row| {
                        state(row) * query.at(sizes![entry, &head, &step, row])
                    });
                    code.store(0, sizes![entry, head, &step, column], read * scale);
                });
            });
        })?;
    let output = call.cast(&merge_heads(call, &output)?, element)?;
    Ok(vec![output, call.cast(&state, past.element())?])
}
