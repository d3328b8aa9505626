//! Reads ONNX files, and turns a model into a [`Graph`](crate::graph::Graph).
//!
//! [`Model`] is the decoded file. `import/` walks its graphs and functions, and hands each node to
//! its operator in `operators/`, which spells it in the graph's own operations. `lowering/` has
//! what an operator works with, and knows neither of the two.

mod census;
mod data;
mod errors;
mod external;
mod import;
mod input;
mod literal;
mod lowering;
mod metadata;
mod model;
mod operators;
mod order;
pub mod proto;
mod stand_ins;
mod tensors;

pub use data::{Data, DataKind, Map};
pub use errors::ReadError;
pub use import::{ImportError, ImportOptions, check_operator, import};
pub use input::{Dimension, Input};
pub use literal::{Literal, StringTensor};
pub use model::Model;
pub use operators::{OperatorSummary, operators, operators_markdown};
pub use order::reads;
pub use tensors::{element_type, encode, pack, unpack};
