//! Which evaluation of which node is being lowered, so that each draws its own random numbers.

use crate::graph::Size;
use crate::onnx::proto::NodeProto;
use std::cell::RefCell;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// It is the same however often the node is imported, and whatever else is.
#[derive(Clone, Default)]
pub struct Place {
    /// A hash of the names of the node's outputs, and of those of the nodes that it is within.
    pub node: u64,
    /// The counters of the loops around it.
    pub rounds: Vec<Size>,
}

#[derive(Default)]
pub struct CurrentPlace(RefCell<Place>);

impl CurrentPlace {
    pub fn get(&self) -> Place {
        self.0.borrow().clone()
    }

    pub fn in_node<T>(&self, node: &NodeProto, lower: impl FnOnce() -> T) -> T {
        let outer = self.0.borrow().node;
        let with_name = |hash, name: &String| xxh3_64_with_seed(name.as_bytes(), hash);
        self.0.borrow_mut().node = node.output.iter().fold(outer, with_name);
        let outcome = lower();
        self.0.borrow_mut().node = outer;
        outcome
    }

    pub fn in_round<T>(&self, counter: &Size, lower: impl FnOnce() -> T) -> T {
        self.0.borrow_mut().rounds.push(counter.clone());
        let outcome = lower();
        self.0.borrow_mut().rounds.pop();
        outcome
    }
}
