//! Which float32 values are stored narrow under `--fp16` or `--bf16`.
//!
//! The operands of products are, and so is what follows from their results, unless it may be too
//! large: sums, squares, exponentials, and masks made of huge numbers. Arithmetic stays float32.

use super::Plan;
use crate::graph::{Binary, ElementType, Function, Operation, Reduction, Unary, Value, interpret};
use std::collections::HashSet;

impl Plan {
    pub(super) fn choose_storage(&mut self) {
        if self.narrow.is_none() {
            return;
        }
        let contractions = self.uses.nodes.iter().filter(|node| node.operation.is_contraction());
        let operands = contractions.flat_map(|node| node.operands.iter().take(3));
        let multiplied: HashSet<Value> =
            operands.map(|operand| super::fusion::source(operand).clone()).collect();
        let (mut follows_product, mut large) = (HashSet::new(), HashSet::new());
        for node in self.uses.nodes.iter().filter(|node| node.operation.has_definition()) {
            let value = node.result(0);
            let mut operands = node.operands.iter();
            if node.operation.is_contraction()
                || operands.any(|operand| follows_product.contains(operand))
            {
                follows_product.insert(value.clone());
            }
            if !multiplied.contains(&value) && may_be_large(&value, &large) {
                large.insert(value);
            }
        }
        self.narrowed = &(&follows_product - &large) | &multiplied;
        self.narrowed.retain(|value| {
            value.element() == ElementType::F32 && value.operation().has_definition()
        });
    }
}

fn may_be_large(value: &Value, large: &HashSet<Value>) -> bool {
    let operands = &value.node().operands;
    let inherits =
        || operands.iter().any(|operand| large.contains(operand) || is_large_constant(operand));
    match value.operation() {
        Operation::Elementwise(Function::Unary(unary)) => match unary {
            Unary::Exp | Unary::Expm1 => true,
            Unary::Tanh | Unary::Erf | Unary::Sigmoid | Unary::Sin | Unary::Cos | Unary::Atan => {
                false
            }
            _ => inherits(),
        },
        Operation::Elementwise(Function::Binary(Binary::Multiply))
            if is_inverse_deviation(&operands[1]) =>
        {
            false
        }
        Operation::Elementwise(Function::Binary(Binary::Multiply)) => {
            operands[0] == operands[1] || inherits()
        }
        Operation::Elementwise(Function::Binary(Binary::Power)) => true,
        Operation::Elementwise(Function::Cast(_)) => operands[0].element().bits() > 16,
        Operation::Reduce { reduction: Reduction::Sum | Reduction::Product, .. } => true,
        operation => !operation.is_contraction() && inherits(),
    }
}

/// Whether the value is one over a square root, repeated: the factor that ends a norm.
fn is_inverse_deviation(value: &Value) -> bool {
    let quotient = super::fusion::source(value);
    matches!(quotient.operation(), Operation::Elementwise(Function::Binary(Binary::Divide)))
        && matches!(
            quotient.operand(1).operation(),
            Operation::Elementwise(Function::Unary(Unary::Sqrt))
        )
}

fn is_large_constant(value: &Value) -> bool {
    let source = super::fusion::source(value);
    let is_large = |number: f64| number.is_finite() && number.abs() > 1e3;
    // Masks are the large constants that matter, and they are far smaller than weights.
    source.is_constant()
        && source.element() == ElementType::F32
        && source.count().at_most(1 << 22)
        && interpret::constant(source).is_ok_and(|tensor| {
            tensor
                .data()
                .as_chunks()
                .0
                .iter()
                .any(|bytes| is_large(f32::from_le_bytes(*bytes).into()))
        })
}
