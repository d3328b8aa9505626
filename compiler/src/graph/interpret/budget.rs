//! The limit on the time that constants take to compute. Their shapes are fixed, so the work is
//! known, and refused, before any of it is done.

use super::located;
use crate::graph::{
    Graph, GraphError, Index, Node, Operation, Result, Scalar, ScalarKind, Size, Statement, Value,
};
use std::collections::HashSet;

// Work is counted in multiply-adds of a product, and all else by how many of those it lasts.
const PER_NODE: f64 = 16384.0;
const PER_ELEMENT: f64 = 16.0;
const PER_SCALAR_OPERATION: f64 = 32.0;

/// What any model may ask for, and what each element that it stores adds to that.
const ALLOWED: f64 = (1u64 << 37) as f64;
const ALLOWED_PER_STORED_ELEMENT: f64 = 1024.0;

/// For loops whose length depends on data, which mostly bisect or sift a heap.
const UNKNOWN_ROUNDS: f64 = 16.0;

#[derive(Default)]
pub struct FoldingBudget {
    spent: f64,
    stored_elements: f64,
    stored: HashSet<Node>,
}

impl FoldingBudget {
    /// Refuses a graph whose constants are too much work, all together.
    pub fn check(graph: &Graph) -> Result<()> {
        let outputs = graph.outputs.iter().map(|port| port.value.clone());
        let read = graph.nodes.iter().flat_map(Node::reads).chain(outputs);
        let mut seen = HashSet::new();
        let mut constants = read.filter(|value| value.is_constant() && seen.insert(value.clone()));
        let mut budget = Self::default();
        constants.try_for_each(|value| budget.spend(&value))
    }

    /// Counts the work for one constant, which is computed from the stored tensors each time.
    pub fn spend(&mut self, value: &Value) -> Result<()> {
        for node in value.ancestors() {
            if !matches!(node.operation, Operation::Constant(_)) {
                self.spent += PER_NODE + work(&node);
            } else if self.stored.insert(node.clone()) {
                self.stored_elements += count(&node.types[0].shape);
            }
        }
        let allowed = ALLOWED + self.stored_elements * ALLOWED_PER_STORED_ELEMENT;
        if self.spent <= allowed {
            return Ok(());
        }
        let message = format!(
            "computing the model's constants takes as long as {:.1e} multiply-adds or more, and the \
             limit is {allowed:.1e}; store their values in the model",
            self.spent
        );
        Err(located(GraphError::Unsupported(message), value.node()))
    }
}

fn count(shape: &[Size]) -> f64 {
    shape.iter().map(|size| size.as_usize().map_or(UNKNOWN_ROUNDS, |size| size as f64)).product()
}

fn rounds(index: &Index) -> f64 {
    count(std::slice::from_ref(index.extent()))
}

fn work(node: &Node) -> f64 {
    let results: f64 = node.types.iter().map(|tensor| count(&tensor.shape)).sum();
    let shape = |operand: usize| node.operands[operand].shape();
    let last = |operand: usize| count(&shape(operand)[shape(operand).len() - 1..]);
    match &node.operation {
        Operation::Reshape => results,
        operation if operation.is_remap() => 0.0,
        Operation::Reduce { .. } => count(shape(0)) * PER_ELEMENT,
        Operation::MatMul => results * (last(0) + PER_ELEMENT),
        Operation::Convolution(_) => results * (count(&shape(1)[1..]) + PER_ELEMENT),
        Operation::Map(map) => results * scalar_work(&map.body),
        Operation::Program(program) => {
            results + program.domain.iter().map(rounds).product::<f64>() * body_work(&program.body)
        }
        _ => results * PER_ELEMENT,
    }
}

fn body_work(statements: &[Statement]) -> f64 {
    let work = |statement: &Statement| {
        let inner = match statement {
            Statement::For(index, body) => rounds(index) * body_work(body),
            Statement::While(_, body) => UNKNOWN_ROUNDS * body_work(body),
            Statement::If { then, otherwise, .. } => body_work(then).max(body_work(otherwise)),
            Statement::Set(..) | Statement::Store { .. } => 0.0,
        };
        inner + statement.expressions().iter().map(scalar_work).sum::<f64>()
    };
    statements.iter().map(work).sum()
}

fn scalar_work(scalar: &Scalar) -> f64 {
    let parts = scalar.walk();
    let loops = parts.iter().filter_map(|part| match part.kind() {
        ScalarKind::Reduce { index, .. } => Some(index),
        _ => None,
    });
    let mut loops: Vec<&Index> = loops.collect();
    loops.sort_by_key(|index| index.id());
    loops.dedup();
    let repeats = |part: &&Scalar| -> f64 {
        loops.iter().filter(|index| part.depends_on(index)).map(|index| rounds(index)).product()
    };
    parts.iter().map(repeats).sum::<f64>() * PER_SCALAR_OPERATION
}
