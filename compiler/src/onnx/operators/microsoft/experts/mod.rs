//! Mixtures of experts.
//!
//! A loop visits the experts that some token has chosen. Each round gathers that expert's tokens,
//! finds its branch by bisection, and adds what it gives to their results. Within a branch the
//! weights are plain constants, so every method of every chip serves their products.

mod network;
mod routing;
mod weights;

use super::attention::refuse_flags;
use crate::graph::Iteration;
use crate::onnx::operators::code::updated;
use crate::onnx::operators::prelude::*;
use network::Networks;
use routing::Routing;
use std::ops::Range;
use weights::Layers;

pub const OPERATORS: &[Operator] = &[
    one("MoE", 1, |call| mixture(call, Layers::of_floats(call)?, None))
        .note("Without the sparse mixer."),
    one("QMoE", 1, |call| mixture(call, Layers::of_codes(call)?, call.given(14, Call::floats)?))
        .note("Integers of 2, 4 or 8 bits, not prepacked for CUDA. Without the sparse mixer."),
];

/// `shares` weigh the chosen experts, in place of the softmax of the scores that chose them.
fn mixture(call: &Call, layers: Layers, shares: Option<Value>) -> Result<Value> {
    refuse_flags(call, &["use_sparse_mixer"])?;
    let input = call.floats(0)?;
    call.require_rank(&input, 2, "its input")?;
    let networks = Networks::new(call, layers)?;
    let tokens = Size::product(&input.shape()[..input.rank() - 1]);
    let width = &input.shape()[input.rank() - 1];
    let rows = call.reshape(&input, &sizes![&tokens, width])?;
    let rows = call.with_shape(&rows, &sizes![&tokens, networks.width()], "the hidden sizes")?;
    let routing = Routing::new(call, &tokens, networks.count(), shares)?;

    let zeros = call.filled(input.element().computed(), rows.shape(), 0.0)?;
    let totals = call.repeat(&Size::from(0).less(&tokens), &[zeros], |round, carried| {
        let visit = routing.visit(call, round)?;
        let token = |lists: Operand, row: &Size| Size::data(&lists.at(sizes![&visit.expert, row]));
        let shape = sizes![&visit.tokens, networks.width()];
        let own = call.map(rows.element(), &shape, &[&rows, &routing.lists], |at, operands| {
            operands[0].at(sizes![token(operands[1], &at[0]), &at[1]])
        })?;
        let given = by_expert(call, &visit.expert, 0..networks.count(), &|expert| {
            networks.apply(call, expert, &own)
        })?;
        let operands = [&carried[0], &given, &routing.lists, &routing.gates];
        let results = [updated(&carried[0], 0)];
        let totals = call.routine_results(&shape, &operands, results, |code, at, operands| {
            let token = token(operands[2], &at[0]);
            let gate = operands[3].at(sizes![&token, &visit.expert]);
            let place = sizes![token, &at[1]];
            let total = Scalar::load_result(0, gate.element(), place.to_vec());
            code.store(0, place, total + gate * operands[1].at(at));
        })?;
        Ok(Iteration { values: totals.into(), condition: visit.has_next })
    })?;
    let totals = call.with_shape(&totals[0], &sizes![tokens, width], "the hidden sizes")?;
    call.reshape(&call.cast(&totals, input.element())?, input.shape())
}

/// What `lower` gives for the one of the `candidates` that `expert` turns out to be.
fn by_expert(
    call: &Call,
    expert: &Size,
    candidates: Range<usize>,
    lower: &dyn Fn(usize) -> Result<Value>,
) -> Result<Value> {
    if candidates.len() == 1 {
        return lower(candidates.start);
    }
    let middle = candidates.start.midpoint(candidates.end);
    let results = call.branch(&expert.less(middle), |is_early| {
        let half = if is_early { candidates.start..middle } else { middle..candidates.end };
        Ok(vec![by_expert(call, expert, half, lower)?])
    });
    Ok(results?.remove(0))
}
