//! Who reads each value.

use super::{Graph, Node, Operation, Routine, Scalar, ScalarKind, Value};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Uses {
    /// Every node, each after those that it reads. A block's nodes precede the node that has it.
    pub nodes: Vec<Node>,
    /// For each node id: its place in `nodes`, and a number for its block.
    places: HashMap<u32, (usize, usize)>,
    readers: HashMap<Value, Vec<Node>>,
    /// Reads that are not operands: outputs, the results of blocks, and routines' loads of the
    /// value that they update.
    other_reads: HashMap<Value, usize>,
    /// The results of blocks.
    pub yielded: Vec<Value>,
    blocks: usize,
}

impl Uses {
    pub fn new(graph: &Graph) -> Self {
        let mut uses = Self::default();
        uses.add_block(&graph.nodes);
        graph.outputs.iter().for_each(|port| uses.add_other_read(&port.value));
        uses
    }

    fn add_block(&mut self, nodes: &[Node]) {
        let block = self.blocks;
        self.blocks += 1;
        for node in nodes {
            for inner in node.operation.blocks() {
                self.add_block(&inner.nodes);
                inner.results.iter().for_each(|result| self.add_other_read(result));
                self.yielded.extend_from_slice(&inner.results);
            }
            for operand in &node.operands {
                self.readers.entry(operand.clone()).or_default().push(node.clone());
            }
            if let Operation::Routine(routine) = &node.operation {
                self.add_reads_of_updated(node, routine);
            }
            self.places.insert(node.id, (self.nodes.len(), block));
            self.nodes.push(node.clone());
        }
    }

    /// A routine cannot update an operand in place if it also loads it, or starts two results from it.
    fn add_reads_of_updated(&mut self, node: &Node, routine: &Routine) {
        let mut read = HashSet::new();
        for scalar in routine.expressions().iter().flat_map(Scalar::walk) {
            if let ScalarKind::Load { operand, .. } = scalar.kind() {
                read.insert(*operand);
            }
        }
        for &operand in routine.initial.iter().flatten().filter(|&&operand| !read.insert(operand)) {
            self.add_other_read(&node.operands[operand]);
        }
    }

    fn add_other_read(&mut self, value: &Value) {
        *self.other_reads.entry(value.clone()).or_default() += 1;
    }

    /// The nodes that have the value as an operand, once for each time.
    pub fn readers(&self, value: &Value) -> &[Node] {
        self.readers.get(value).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, value: &Value) -> usize {
        self.readers(value).len() + self.other_reads.get(value).unwrap_or(&0)
    }

    pub fn position(&self, node: &Node) -> usize {
        self.places[&node.id].0
    }

    /// `None` for constants and parameters.
    pub fn block(&self, node: &Node) -> Option<usize> {
        self.places.get(&node.id).map(|place| place.1)
    }
}
