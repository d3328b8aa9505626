//! Finds the floats whose absolute error matters: angles, positions, coordinates and indices.
//!
//! A narrow type keeps the relative error small, which serves learnt activations. But position
//! 4,095 is off by 1 in float16, and its sine is then another number. Such values are known by
//! their use: they lead to a periodic function, a rounding or a conversion to integers.

use crate::graph::{
    Binary, Element, Function, Node, Operation, Scalar, ScalarKind, Statement, Unary, Uses, Value,
};
use std::collections::{HashMap, HashSet};

/// A matrix product with no more terms than this combines coordinates, or is an outer product.
const MOST_SHALLOW_TERMS: usize = 4;

pub(super) struct Sensitive {
    pub values: HashSet<Value>,
    /// The floats that follow from a contraction that is not shallow.
    learnt: HashSet<Value>,
}

impl Sensitive {
    pub fn new(uses: &Uses) -> Self {
        let mut this = Self { values: HashSet::new(), learnt: HashSet::new() };
        // For each parameter of a loop, the result that it becomes.
        let mut carried = HashMap::new();
        let mut pending = Vec::new();
        for node in &uses.nodes {
            let is_deep = node.operation.is_contraction() && !is_shallow(node);
            if is_deep || node.reads().iter().any(|read| this.learnt.contains(read)) {
                this.learnt.extend(node.results().into_iter().filter(is_float));
            }
            if let Operation::Loop(repeating) = &node.operation {
                carried.extend(repeating.parameters.iter().cloned().zip(node.results()));
            }
            pending.extend(magnified_operands(node));
        }
        while let Some(value) = pending.pop() {
            if is_float(&value) && this.values.insert(value.clone()) {
                pending.extend(carried.get(&value).cloned());
                pending.extend(this.sources(&value));
            }
        }
        this
    }

    /// Whether a contraction must multiply in full precision. Where it works on learnt
    /// activations, those are rounded already, and it is enough that its result is not.
    pub fn needs_exact_operands(&self, node: &Node) -> bool {
        is_shallow(node)
            || self.values.contains(&node.result(0))
                && !node.operands.iter().any(|operand| self.learnt.contains(operand))
    }

    /// The values whose errors reach this one.
    fn sources(&self, value: &Value) -> Vec<Value> {
        let node = value.node();
        let yielded = node.operation.blocks().iter().map(|it| it.results[value.position()].clone());
        match &node.operation {
            Operation::If(_) => yielded.collect(),
            Operation::Loop(_) => {
                yielded.chain([value.operand(value.position()).clone()]).collect()
            }
            other if other.is_contraction() && !self.needs_exact_operands(node) => Vec::new(),
            _ => node.operands.clone(),
        }
    }
}

fn is_float(value: &Value) -> bool {
    value.element().is_float()
}

fn is_shallow(node: &Node) -> bool {
    let terms = || node.operands[0].shape().last().expect("a product has axes");
    matches!(node.operation, Operation::MatMul) && terms().at_most(MOST_SHALLOW_TERMS)
}

/// Whether the function's result hangs on the last digits of a large operand.
fn magnifies(function: &Function) -> bool {
    match function {
        Function::Unary(unary) => {
            matches!(unary, Unary::Sin | Unary::Cos | Unary::Floor | Unary::Ceiling | Unary::Round)
        }
        Function::Cast(to) => to.is_integer() && to.bits() > 8,
        other => *other == Function::Binary(Binary::Remainder),
    }
}

/// The operands of a node that reach a function which [`magnifies`] their errors.
fn magnified_operands(node: &Node) -> Vec<Value> {
    let magnifies_float = |scalar: &&Scalar| match scalar.kind() {
        ScalarKind::Apply(function, operands) => {
            magnifies(function) && operands[0].element().is_float()
        }
        _ => false,
    };
    let loaded = |scalar: &Scalar| match scalar.kind() {
        ScalarKind::Load { operand, .. } => Some(node.operands[*operand].clone()),
        _ => None,
    };
    match &node.operation {
        Operation::Elementwise(function) if magnifies(function) => node.operands.clone(),
        Operation::Map(map) => {
            let magnified = map.body.walk().into_iter().filter(magnifies_float);
            magnified.flat_map(Scalar::walk).filter_map(loaded).collect()
        }
        // Locals hide which operand reaches which function.
        Operation::Program(program) => {
            let statements = Statement::walk(&program.body).into_iter();
            let mut expressions = statements.flat_map(Statement::expressions);
            let has_any = expressions.any(|it| it.walk().iter().any(magnifies_float));
            if has_any { node.operands.clone() } else { Vec::new() }
        }
        _ => Vec::new(),
    }
}
