//! Nodes and the values that they produce.

use super::{ElementType, Operation, Size};
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub element: ElementType,
    pub shape: Vec<Size>,
}

/// An immutable, shared node. Nodes are equal only to themselves, and order by age.
#[derive(Clone)]
pub struct Node(Arc<NodeData>);

pub struct NodeData {
    pub id: u32,
    pub operation: Operation,
    pub operands: Vec<Value>,
    pub types: Vec<TensorType>,
    /// The name of the model's node that this one came from.
    pub origin: Arc<str>,
    /// Whether the results can be computed at build time. They are, when something needs them.
    pub is_constant: bool,
}

/// One result of a node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    node: Node,
    position: usize,
}

/// The body of an `If` or a `Loop`. Its nodes may use any earlier value of the blocks around it.
#[derive(Clone, Debug, Hash)]
pub struct Block {
    pub nodes: Vec<Node>,
    pub results: Vec<Value>,
}

impl Node {
    pub(super) fn new(data: NodeData) -> Self {
        Self(Arc::new(data))
    }

    pub fn result(&self, position: usize) -> Value {
        Value { node: self.clone(), position }
    }

    pub fn results(&self) -> Vec<Value> {
        (0..self.types.len()).map(|position| self.result(position)).collect()
    }

    /// The operands, then every value that the node's blocks use, their own included.
    pub fn reads(&self) -> Vec<Value> {
        let mut values = self.operands.clone();
        for block in self.operation.blocks() {
            values.extend(block.nodes.iter().flat_map(Node::reads));
            values.extend_from_slice(&block.results);
        }
        values
    }
}

impl Value {
    /// Its node and all that this reads through operands, oldest first.
    pub fn ancestors(&self) -> Vec<Node> {
        let mut found = std::collections::BTreeSet::new();
        let mut pending = vec![self.node()];
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(node.operands.iter().map(Value::node));
            }
        }
        found.into_iter().cloned().collect()
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn operation(&self) -> &Operation {
        &self.node.operation
    }

    /// An operand of the node that produced this value.
    pub fn operand(&self, position: usize) -> &Value {
        &self.node.operands[position]
    }

    pub fn tensor_type(&self) -> &TensorType {
        &self.node.types[self.position]
    }

    pub fn element(&self) -> ElementType {
        self.tensor_type().element
    }

    pub fn shape(&self) -> &[Size] {
        &self.tensor_type().shape
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn count(&self) -> Size {
        Size::product(self.shape())
    }

    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.tensor_type().static_shape()
    }

    /// The codes of 8-bit floats that the value was made from.
    pub fn float8_codes(&self) -> Option<&Value> {
        let is_decoded =
            matches!(self.operation(), Operation::Elementwise(super::Function::FromFloat8));
        is_decoded.then(|| self.operand(0))
    }

    pub fn is_constant(&self) -> bool {
        self.node.is_constant
    }
}

impl TensorType {
    pub fn new(element: ElementType, shape: impl Into<Vec<Size>>) -> Self {
        Self { element, shape: shape.into() }
    }

    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Size::as_usize).collect()
    }
}

impl Drop for NodeData {
    /// Unlinks chains in a loop, as recursion would overflow the stack on a long graph.
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.operands);
        while let Some(value) = pending.pop() {
            if let Some(mut data) = Arc::into_inner(value.node.0) {
                pending.append(&mut data.operands);
            }
        }
    }
}

impl std::ops::Deref for Node {
    type Target = NodeData;
    fn deref(&self) -> &NodeData {
        &self.0
    }
}

identified_by!(Node, id);
ordered_by!(Node, |node: &Node| node.id);
