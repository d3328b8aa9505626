//! What random numbers follow from.

use super::Builder;
use crate::graph::{ElementType, Operation, Size, TensorType, Value};

impl Builder {
    /// The `U64` words of the format's `Buffer::Seed`, which differ in each run. Since it is no
    /// constant, nothing that follows from it is folded.
    pub fn seed(&self) -> Value {
        if let Some(seed) = &self.state.borrow().seed {
            return seed.clone();
        }
        let types = vec![TensorType::new(ElementType::U64, [Size::from(3)])];
        let seed = self.create(Operation::Parameter, Vec::new(), types, false).result(0);
        self.state.borrow_mut().seed.insert(seed).clone()
    }
}
