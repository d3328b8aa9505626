//! Reads ONNX files, and turns a model into a [`Graph`](crate::graph::Graph).
//!
//! [`Model`] is the decoded file. `import/` walks its graphs and functions, and hands each node to
//! its operator in `operators/`, which spells it in the graph's own operations.

mod census;
mod external;
mod import;
mod model;
mod operators;
mod order;
mod proto;
mod stand_ins;
mod tensors;

pub use import::{ImportOptions, import};
pub use model::{Dimension, Input, Model, NodeSummary, ReadError};
pub use operators::{OperatorSummary, operators, operators_markdown};
pub use tensors::{pack, read_tensor, unpack, write_tensor};

/// Returns the error for a model that breaks the specification.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Invalid(format!($($message)*)))
    };
}

/// Returns the error for a model that breaks the specification whatever its shapes are.
macro_rules! malformed {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Malformed(format!($($message)*)))
    };
}

/// Returns the error for a sound model that cannot be compiled.
macro_rules! unsupported {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Unsupported(format!($($message)*)))
    };
}

use {invalid, malformed, unsupported};
