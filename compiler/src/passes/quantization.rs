//! Spells out the quantisations that are left, so that they fuse as any other arithmetic does.

use super::matching::broadcast;
use super::rewrite::rewrite;
use crate::graph::{Graph, Operation, Result};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| {
        if !matches!(value.operation(), Operation::QuantizeLinear | Operation::DequantizeLinear) {
            return Ok(None);
        }
        let operands = [0, 1, 2].map(|position| value.operand(position));
        let spelled = rewriter.builder.formula_to(value.element(), operands, |mut elements| {
            // With the numbers in sight, a scale of 1 and a zero point of 0 drop out.
            for (element, operand) in elements.iter_mut().zip(operands).skip(1) {
                if let Operation::Constant(single) =
                    broadcast(operand).unwrap_or(operand).operation()
                    && single.count() == 1
                {
                    *element = single.get(0).into();
                }
            }
            value.node().linear_element(elements)
        });
        spelled.map(Some)
    })
}
