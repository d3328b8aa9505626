//! The walk over a model's graphs and functions.

mod fork;
mod functions;
mod namespace;
mod ports;
mod refusal;
mod walk;

pub use ports::ImportOptions;
pub use walk::import;
