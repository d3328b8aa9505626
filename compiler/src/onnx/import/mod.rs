//! The walk over a model's graphs and functions.

mod fork;
mod functions;
mod inputs;
mod namespace;
mod outputs;
mod refusal;
mod walk;

pub use inputs::ImportOptions;
pub use refusal::ImportError;
pub use walk::{check_operator, import};
