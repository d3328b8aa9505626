//! Which evaluation of which node is being lowered, so that each draws its own random numbers.

use crate::graph::Size;
use crate::onnx::proto::NodeProto;
use std::cell::{Cell, RefCell};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// It is the same however often the node is imported, and whatever else is.
#[derive(Default)]
pub struct Place {
    /// A hash of the names of the node's outputs, and of those of the nodes that it is within.
    pub node: Cell<u64>,
    /// The counters of the loops around it.
    pub rounds: RefCell<Vec<Size>>,
}

impl Place {
    pub fn in_node<T>(&self, node: &NodeProto, lower: impl FnOnce() -> T) -> T {
        let outer = self.node.get();
        let with_name = |hash, name: &String| xxh3_64_with_seed(name.as_bytes(), hash);
        self.node.set(node.output.iter().fold(outer, with_name));
        let outcome = lower();
        self.node.set(outer);
        outcome
    }

    /// Lowers one round of a loop, so that its nodes draw other random numbers than in the others.
    pub fn in_round<T>(&self, counter: &Size, lower: impl FnOnce() -> T) -> T {
        self.rounds.borrow_mut().push(counter.clone());
        let outcome = lower();
        self.rounds.borrow_mut().pop();
        outcome
    }
}
