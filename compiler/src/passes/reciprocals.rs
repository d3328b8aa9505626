//! Divides once for each row of a norm or softmax, instead of once for each element.
//!
//! This moves a result by a unit in the last place, so it is kept to divisors whose reciprocal
//! cannot overflow, and away from quantisation, where ties must round as written.

use super::matching::{binary, broadcast, softmax, unary};
use super::rewrite::rewrite;
use crate::graph::{Binary, ElementType, Graph, Result, Unary};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| {
        let Some((dividend, repeated)) = binary(value, Binary::Divide) else { return Ok(None) };
        let is_safe =
            |divisor: &_| unary(divisor, Unary::Sqrt).is_some() || softmax(value).is_some();
        match broadcast(repeated) {
            Some(divisor) if value.element() == ElementType::F32 && is_safe(divisor) => {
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
