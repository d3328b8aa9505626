//! The functions that a model defines.

use crate::graph::Result;
use crate::onnx::errors::{invalid, unsupported};
use crate::onnx::model::Model;
use crate::onnx::proto::{FunctionProto, NodeProto, plain_domain};
use std::collections::HashMap;

/// Nodes, counting a function's once for each call.
pub const MOST_NODES: usize = 1 << 21;
/// Function calls and graphs within each other.
pub const MOST_NESTING: usize = 48;

/// Domain, name and overload.
type Key<'a> = (&'a str, &'a str, &'a str);

pub struct Functions<'a> {
    by_key: HashMap<Key<'a>, &'a FunctionProto>,
    /// The model's nodes, once its calls are expanded.
    pub node_count: usize,
}

impl<'a> Functions<'a> {
    /// Refuses recursion, and a model that is too large once its calls are expanded.
    pub fn new(model: &'a Model) -> Result<Self> {
        let key = |function: &'a FunctionProto| {
            (plain_domain(&function.domain), function.name.as_str(), function.overload.as_str())
        };
        let by_key = model.functions.iter().map(|function| (key(function), function)).collect();
        let mut functions = Self { by_key, node_count: 0 };
        functions.node_count = functions.count(&model.graph.node, 0, &mut HashMap::new())?;
        Ok(functions)
    }

    pub fn called_by(&self, node: &NodeProto) -> Option<&'a FunctionProto> {
        self.by_key.get(&key_of(node)).copied()
    }

    /// The nodes that `nodes` expand to. `counts` has `None` for the functions being counted.
    fn count(
        &self,
        nodes: &'a [NodeProto],
        depth: usize,
        counts: &mut HashMap<Key<'a>, Option<usize>>,
    ) -> Result<usize> {
        if depth > MOST_NESTING {
            unsupported!("functions and graphs are nested more than {MOST_NESTING} deep");
        }
        let mut total = 0;
        for node in nodes {
            total += 1;
            for graph in node.graphs() {
                total += self.count(&graph.node, depth + 1, counts)?;
            }
            if let Some(function) = self.called_by(node) {
                total += match counts.get(&key_of(node)) {
                    Some(Some(count)) => *count,
                    Some(None) => invalid!("the function {:?} calls itself", function.name),
                    None => {
                        counts.insert(key_of(node), None);
                        let count = self.count(&function.node, depth + 1, counts)?;
                        counts.insert(key_of(node), Some(count));
                        count
                    }
                };
            }
            if total > MOST_NODES {
                unsupported!("more than {MOST_NODES} nodes, counting a function's for each call");
            }
        }
        Ok(total)
    }
}

fn key_of(node: &NodeProto) -> Key<'_> {
    (plain_domain(&node.domain), &node.op_type, &node.overload)
}
