//! The reference interpreter.

use super::{GraphError, Operation, Result, Tensor, Value};

/// The elements of a constant value.
pub fn constant(value: &Value) -> Result<Tensor> {
    match value.operation() {
        Operation::Constant(tensor) => Ok(tensor.clone()),
        other => Err(GraphError::Unsupported(format!("folding {other:?}"))),
    }
}
