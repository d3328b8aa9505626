//! Rebuilding a graph node by node, which is how every pass works.

use crate::graph::{Block, Builder, Graph, Node, Operation, Port, Result, Size, TensorType, Value};
use std::collections::HashMap;

pub(super) struct Rewriter {
    pub builder: Builder,
    replacements: HashMap<Value, Value>,
}

/// Offered each node with one result: as it was, and as it is with its operands replaced.
/// It may return a value of the same type to stand in for the node.
pub(super) type Rule<'a> = &'a dyn Fn(&Rewriter, &Value, &Value) -> Result<Option<Value>>;

pub(super) fn rewrite(graph: &Graph, rule: Rule) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    rewriter.nodes(&graph.nodes, rule)?;
    let outputs = rewriter.ports(&graph.outputs);
    Ok(rewriter.builder.finish(graph.inputs.clone(), outputs, graph.frozen.clone()))
}

/// Applies the operation of `like` to `source`.
pub(super) fn remap(
    builder: &Builder,
    like: &Value,
    source: &Value,
    shape: Vec<Size>,
) -> Result<Value> {
    let types = vec![TensorType::new(source.element(), shape)];
    Ok(builder.push(like.operation().clone(), vec![source.clone()], types)?.remove(0))
}

impl Rewriter {
    pub fn new(graph: &Graph) -> Self {
        Self { builder: Builder::continuing(graph), replacements: HashMap::new() }
    }

    /// What a value of the old graph has become.
    pub fn current(&self, old: &Value) -> Value {
        self.replacements.get(old).unwrap_or(old).clone()
    }

    pub fn replace(&mut self, old: Value, new: Value) {
        assert_eq!(old.tensor_type(), new.tensor_type(), "a rewrite changed a type");
        if old != new {
            self.replacements.insert(old, new);
        }
    }

    pub fn ports(&self, ports: &[Port]) -> Vec<Port> {
        ports.iter().map(|port| Port { value: self.current(&port.value), ..port.clone() }).collect()
    }

    pub fn nodes(&mut self, nodes: &[Node], rule: Rule) -> Result<()> {
        for node in nodes {
            let mut results = self.rebuild(node, rule)?;
            if let [result] = &mut results[..]
                && let Some(better) = rule(self, &node.result(0), result)?
            {
                *result = better;
            }
            node.results().into_iter().zip(results).for_each(|(old, new)| self.replace(old, new));
        }
        Ok(())
    }

    fn rebuild(&mut self, node: &Node, rule: Rule) -> Result<Vec<Value>> {
        let operands: Vec<Value> =
            node.operands.iter().map(|operand| self.current(operand)).collect();
        self.builder.set_origin(node.origin.clone());
        if operands == node.operands && node.operation.blocks().is_empty() {
            return Ok(self.builder.keep(node).results());
        }
        let mut operation = node.operation.clone();
        let blocks: &mut [Block] = match &mut operation {
            Operation::If(branching) => &mut branching.branches,
            Operation::Loop(repeating) => std::slice::from_mut(&mut repeating.body),
            _ => &mut [],
        };
        for block in blocks {
            self.builder.open_block();
            self.nodes(&block.nodes, rule)?;
            *block = self
                .builder
                .close_block(block.results.iter().map(|result| self.current(result)).collect());
        }
        self.builder.set_origin(node.origin.clone());
        self.builder.push(operation, operands, node.types.clone())
    }
}
