//! Divides once for each row of a norm or softmax, instead of once for each element.
//!
//! This moves a result by a unit in the last place, so it is kept to divisors whose reciprocal
//! cannot overflow, and away from quotients that are rounded or compared, where 41 / 41 must be 1.

use super::matching::{binary, broadcast, number, softmax, unary};
use super::rewrite::rewrite;
use crate::graph::{Binary, ElementType, Graph, Operation, Result, Unary, Uses, Value};

/// The most operations between a quotient and the jump that is looked for.
const MOST_DEPTH: usize = 6;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, value| {
        let Some((dividend, repeated)) = binary(value, Binary::Divide) else { return Ok(None) };
        let is_safe =
            |divisor: &_| unary(divisor, Unary::Sqrt).is_some() || softmax(value).is_some();
        match broadcast(repeated) {
            Some(divisor)
                if value.element() == ElementType::F32
                    && is_safe(divisor)
                    && !reaches_jump(&uses, old, MOST_DEPTH) =>
            {
                let builder = &rewriter.builder;
                let reciprocal = builder.divide(&builder.float(ElementType::F32, 1.0), divisor)?;
                builder
                    .multiply(dividend, &builder.broadcast(&reciprocal, value.shape())?)
                    .map(Some)
            }
            _ => Ok(None),
        }
    })
}

/// Whether the value is rounded or compared, after nothing but remaps and work with plain numbers.
/// Past learnt weights, no result is exact anyway.
fn reaches_jump(uses: &Uses, value: &Value, depth: usize) -> bool {
    let Some(depth) = depth.checked_sub(1) else { return false };
    uses.readers(value).iter().any(|reader| {
        let is_plain = || reader.operands.iter().all(|x| x == value || number(x).is_some());
        match &reader.operation {
            // A comparison of the value with itself is a test for NaN.
            Operation::Elementwise(function) if function.has_jumps() => {
                !matches!(&reader.operands[..], [x, y] if x == y)
            }
            Operation::Elementwise(_) => is_plain() && reaches_jump(uses, &reader.result(0), depth),
            other => other.is_remap() && reaches_jump(uses, &reader.result(0), depth),
        }
    })
}
