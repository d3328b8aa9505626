//! Finds the floats whose absolute error matters: angles, positions, coordinates and indices.
//!
//! A narrow type keeps the relative error small, which serves learnt activations. But position
//! 4,095 is off by 1 in float16, and its sine is then another number. Such values are known by
//! their use: they lead to a periodic function, a rounding, a conversion to integers, or to
//! statements that compare or add them up.

use super::placement::source;
use crate::graph::{
    Binary, Element, ElementType, Function, Node, Operation, Scalar, ScalarKind, Unary, Uses, Value,
};
use std::collections::{HashMap, HashSet};

/// A matrix product with no more terms than this combines coordinates, or is an outer product.
const MOST_SHALLOW_TERMS: usize = 4;

#[derive(Default)]
pub(super) struct Sensitive {
    pub values: HashSet<Value>,
    /// The results of the contractions that must multiply in full precision.
    pub exact_products: HashSet<Value>,
    /// Ranges, and what plain arithmetic with constants makes of them.
    pub positions: HashSet<Value>,
    /// What follows from a contraction that is not shallow. An index chosen from that does not.
    learnt: HashSet<Value>,
    /// For each parameter of a loop, the result that it becomes.
    carried: HashMap<Value, Value>,
}

impl Sensitive {
    pub fn new(uses: &Uses) -> Self {
        let mut this = Self::default();
        uses.nodes.iter().for_each(|node| this.follow(node));
        this.spread(uses.nodes.iter().flat_map(magnified_operands).collect(), true);
        // Scores that are sorted may come from a narrow product, as in a search of a large index.
        this.spread(uses.nodes.iter().flat_map(ordered_operands).cloned().collect(), false);
        this
    }

    /// Notes what a node's results follow from.
    fn follow(&mut self, node: &Node) {
        let mut learnt = node.reads();
        learnt.retain(|read| self.learnt.contains(read));
        if node.operation.is_contraction() && !is_shallow(node) || !learnt.iter().all(is_float) {
            self.learnt.extend(node.results());
        } else if !learnt.is_empty() {
            self.learnt.extend(node.results().into_iter().filter(is_float));
        }
        let has_positions = node.operands.iter().take(3).any(|it| self.positions.contains(it));
        if node.operation.is_contraction() && (is_shallow(node) || has_positions) {
            self.exact_products.insert(node.result(0));
        } else if self.gives_positions(node) {
            self.positions.insert(node.result(0));
        } else if let Operation::Loop(repeating) = &node.operation {
            self.carried.extend(repeating.parameters.iter().cloned().zip(node.results()));
        }
    }

    /// Marks values, and all whose errors reach them. A contraction of learnt activations ends
    /// that: its operands are rounded already, and it is enough that its result is not.
    fn spread(&mut self, mut pending: Vec<Value>, widens_products: bool) {
        while let Some(value) = pending.pop() {
            if !is_float(&value) || !self.values.insert(value.clone()) {
                continue;
            }
            let node = value.node();
            let blocks = node.operation.blocks().iter();
            pending.extend(blocks.map(|block| block.results[value.position()].clone()));
            pending.extend(self.carried.get(&value).cloned());
            if let Operation::Loop(_) = node.operation {
                pending.push(value.operand(value.position()).clone());
            } else if !node.operation.is_contraction() || self.exact_products.contains(&value) {
                pending.extend_from_slice(&node.operands);
            } else if widens_products && !node.operands.iter().any(|it| self.learnt.contains(it)) {
                pending.extend_from_slice(&node.operands);
                self.exact_products.insert(value);
            }
        }
    }

    fn gives_positions(&self, node: &Node) -> bool {
        let is_plain = |it: &Value| it.is_constant() || source(it).count().is(1);
        let is_position = |operand| self.positions.contains(operand);
        match &node.operation {
            other if !other.has_definition() || node.types[0].element == ElementType::Bool => false,
            Operation::Map(_) => node.operands.iter().all(|it| is_position(it) || it.count().is(1)),
            Operation::Elementwise(Function::Unary(Unary::Sin | Unary::Cos)) => false,
            other => {
                !other.is_contraction()
                    && node.operands.iter().any(is_position)
                    && node.operands.iter().all(|it| is_position(it) || is_plain(it))
            }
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
            // Trees compare the bits of their features with thresholds.
            let reads_bits = matches!(function, Function::Bitcast { .. });
            (magnifies(function) || reads_bits) && operands[0].element().is_float()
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
        _ => Vec::new(),
    }
}

/// The operands of statements that sort, scan or suppress boxes, and do not write into a cache.
fn ordered_operands(node: &Node) -> &[Value] {
    match &node.operation {
        Operation::Routine(routine) if routine.initial.iter().all(Option::is_none) => {
            &node.operands
        }
        _ => &[],
    }
}
