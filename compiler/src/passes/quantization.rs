//! Spells out the quantisations that are left, so that they fuse as any other arithmetic does.

use super::matching::{broadcast, number};
use super::rewrite::rewrite;
use crate::graph::{Element, ElementType, Graph, Operation, Result, Scalar, Value};

/// The most operations between a product and the quantisation of its sums.
const MOST_DEPTH: usize = 8;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, old, value| {
        if !matches!(value.operation(), Operation::QuantizeLinear | Operation::DequantizeLinear) {
            return Ok(None);
        }
        let reciprocal = reciprocal_scale(old);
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
            if let Some(reciprocal) = reciprocal {
                let [real, _, zero] = elements;
                let one = Scalar::float(ElementType::F32, 1.0);
                elements = [real * f64::from(reciprocal), one, zero];
            }
            value.node().linear_element(elements)
        });
        spelled.map(Some)
    })
}

/// The factor that quantises the sums of an integer product. A division would take longer than a
/// shallow product does, and those sums are scaled in floats, so no tie among them is exact anyway.
fn reciprocal_scale(codes: &Value) -> Option<f32> {
    let [real, scale] = [0, 1].map(|position| codes.operand(position));
    let is_requantized = matches!(codes.operation(), Operation::QuantizeLinear)
        && real.element() == ElementType::F32
        && follows_integer_product(real, MOST_DEPTH);
    let reciprocal = 1.0 / number(scale).filter(|_| is_requantized)? as f32;
    reciprocal.is_normal().then_some(reciprocal)
}

fn follows_integer_product(value: &Value, depth: usize) -> bool {
    match value.operation() {
        Operation::MatMul | Operation::Convolution(_) => value.element().is_integer(),
        Operation::Elementwise(_) | Operation::Reshape | Operation::Rename if depth > 0 => {
            value.node().operands.iter().any(|operand| follows_integer_product(operand, depth - 1))
        }
        _ => false,
    }
}
