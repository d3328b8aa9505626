//! Checks the rules that every graph must follow. A failure is a fault of the compiler.

use super::{
    Atom, Element, Graph, GraphError, Node, Operation, Result, Scalar, ScalarKind, Size, Statement,
    Symbol, Value,
};
use std::collections::HashSet;

impl Graph {
    /// `stage` names what made the graph, for the message.
    pub fn verify(&self, stage: &str) -> Result<()> {
        let mut verifier = Verifier::default();
        verifier.nodes.extend(self.inputs.iter().map(|port| port.value.node().id));
        verifier.nodes.extend(self.seed.iter().map(|seed| seed.node().id));
        let outputs: Vec<Value> = self.outputs.iter().map(|port| port.value.clone()).collect();
        verifier.block(&self.nodes, &outputs).map_err(|problem| {
            GraphError::Unsupported(format!(
                "a fault in this compiler: after the stage \"{stage}\", {problem}"
            ))
        })
    }
}

/// What is defined at one point of the graph.
#[derive(Default)]
struct Verifier<'a> {
    nodes: HashSet<u32>,
    variables: HashSet<Symbol>,
    /// The parts of sizes whose variables are known to be set.
    checked: HashSet<&'a Atom>,
}

impl<'a> Verifier<'a> {
    fn block(&mut self, nodes: &'a [Node], results: &[Value]) -> Result<(), String> {
        for node in nodes {
            self.node(node).map_err(|problem| format!("{node:?} {problem}"))?;
            self.nodes.insert(node.id);
        }
        self.values(results).map_err(|problem| format!("a block {problem}"))?;
        nodes.iter().for_each(|node| _ = self.nodes.remove(&node.id));
        Ok(())
    }

    fn values(&self, values: &[Value]) -> Result<(), String> {
        let is_defined = |it: &Value| it.is_constant() || self.nodes.contains(&it.node().id);
        match values.iter().find(|value| !is_defined(value)) {
            Some(value) => Err(format!("uses {value:?}, which is not defined there")),
            None => Ok(()),
        }
    }

    fn node(&mut self, node: &'a Node) -> Result<(), String> {
        self.values(&node.operands)?;
        match &node.operation {
            Operation::ReadSizes(symbols) => self.variables.extend(symbols),
            Operation::If(branching) => self.variables.extend(&branching.symbols),
            Operation::Loop(repeating) => {
                self.variables.extend(repeating.symbols.iter().chain([&repeating.counter]));
                self.nodes.extend(repeating.parameters.iter().map(|parameter| parameter.node().id));
            }
            _ => {}
        }
        for block in node.operation.blocks() {
            self.block(&block.nodes, &block.results)?;
        }
        for size in node.types.iter().flat_map(|tensor| &tensor.shape) {
            let is_set = |symbol: Symbol| self.variables.contains(&symbol);
            let atoms = size.walk(&mut self.checked, |atom| atom.dependencies().variables);
            if !size.is_uniform() || !atoms.into_iter().filter_map(Atom::as_symbol).all(is_set) {
                return Err(format!("has the dimension {size}, which is not known there"));
            }
        }
        match has_sound_types(node) {
            true => Ok(()),
            false => Err(format!(
                "cannot make {:?} from {:?} by {:?}",
                node.types, node.operands, node.operation
            )),
        }
    }
}

fn has_sound_types(node: &Node) -> bool {
    let operands = &node.operands;
    let loads_fit = |scalar: &Scalar| {
        scalar.walk().iter().all(|scalar| match scalar.kind() {
            ScalarKind::Load { operand, indices } => {
                operands.get(*operand).is_some_and(|operand| {
                    operand.rank() == indices.len()
                        && operand.element().computed() == scalar.element()
                })
            }
            _ => true,
        })
    };
    if let Operation::Routine(routine) = &node.operation {
        return Statement::walk(&routine.body).iter().all(|statement| {
            let is_typed = match statement {
                Statement::Set(local, value) => local.element == value.element(),
                Statement::Store { result, indices, value } => {
                    node.types.get(*result).is_some_and(|tensor| {
                        tensor.shape.len() == indices.len()
                            && tensor.element.computed() == value.element()
                    })
                }
                _ => true,
            };
            is_typed && statement.expressions().iter().all(loads_fit)
        });
    }
    let [result] = &node.types[..] else { return !node.operation.has_definition() };
    let keeps_type = operands.iter().all(|operand| operand.element() == result.element);
    let keeps_rank = operands.iter().all(|operand| operand.rank() == result.shape.len());
    let batch = &result.shape[..result.shape.len().saturating_sub(2)];
    match &node.operation {
        Operation::Sizes(sizes) => Size::product(&result.shape).is(sizes.len() as i64),
        Operation::Elementwise(function) => {
            let types: Vec<_> = operands.iter().map(Value::element).collect();
            function.result(&types) == Some(result.element)
                && operands.iter().all(|operand| operand.shape() == result.shape)
        }
        Operation::QuantizeLinear | Operation::DequantizeLinear => {
            operands.iter().all(|operand| operand.shape() == result.shape)
        }
        Operation::Reshape => keeps_type,
        Operation::Transpose(order) => {
            keeps_type && order.iter().map(|&axis| &operands[0].shape()[axis]).eq(&result.shape)
        }
        Operation::Slice { starts, steps } => {
            keeps_type && keeps_rank && [starts.len(), steps.len()] == [result.shape.len(); 2]
        }
        Operation::Broadcast
        | Operation::Rename
        | Operation::Concat { .. }
        | Operation::Reduce { .. } => keeps_type && keeps_rank,
        Operation::MatMul => {
            let [left, right] = [0, 1].map(|position| operands[position].shape());
            left.starts_with(batch)
                && (right.len() == 2 || right.starts_with(batch))
                && left.last() == right.get(right.len() - 2)
        }
        Operation::Convolution(_) => keeps_rank,
        Operation::Attention(_) => {
            keeps_rank && operands.iter().all(|operand| operand.shape().starts_with(batch))
        }
        Operation::Map(map) => {
            map.body.element() == result.element.computed() && loads_fit(&map.body)
        }
        _ => true,
    }
}
