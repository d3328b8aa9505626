//! The limit on the time that constants take to compute. Their shapes are fixed, so the work is
//! known, and refused, before any of it is done.

use super::located;
use crate::graph::{Graph, GraphError, Index, Node, Operation, Result, Size, Statement, Value};
use std::collections::HashSet;

// Work is counted in multiply-adds of a product, and all else by how many of those it lasts.
const PER_NODE: f64 = 16384.0;
const PER_ELEMENT: f64 = 16.0;
const PER_SCALAR_OPERATION: f64 = 32.0;

/// What any model may ask for, and what each element that it stores adds to that.
const ALLOWED: f64 = (1u64 << 37) as f64;
const ALLOWED_PER_STORED_ELEMENT: f64 = 1024.0;

/// For loops whose length depends on data, such as those over the taps of a resampling filter.
const UNKNOWN_EXTENT: usize = 16;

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
    shape.iter().filter_map(Size::as_usize).map(|size| size as f64).product()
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
        Operation::Map(map) => {
            results * map.body.cost(UNKNOWN_EXTENT) as f64 * PER_SCALAR_OPERATION
        }
        Operation::Routine(routine) => {
            let extents: Vec<Size> = routine.domain.iter().map(Index::extent).cloned().collect();
            let operations =
                count(&extents) * Statement::cost(&routine.body, UNKNOWN_EXTENT) as f64;
            results + operations * PER_SCALAR_OPERATION
        }
        _ => results * PER_ELEMENT,
    }
}
